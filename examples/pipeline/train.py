"""Trains on the spirals, prints each epoch's validation loss, and keeps the best weights in out/."""

import argparse
import json
import math
import random
import time
from pathlib import Path

import network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--scale", type=float, default=3, help="of the first weights")
    parser.add_argument("--width", type=int, default=24)
    parser.add_argument("--epochs", type=int, default=27)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--pause", type=float, default=0, help="seconds after each epoch, to have time to watch"
    )
    options = parser.parse_args()

    train, validation = (
        json.loads((options.data / f"{one}.json").read_text()) for one in ("train", "validation")
    )
    chance, best = random.Random(options.seed), math.inf
    units = network.new_units(options.width, options.scale, chance)
    Path("out").mkdir(exist_ok=True)
    for epoch in range(1, options.epochs + 1):
        network.train_epoch(units, chance.sample(train, len(train)), options.lr)
        loss, _ = network.score(units, validation)
        if loss < best:
            best = loss
            Path("out/draft").write_text(json.dumps(units))
            Path("out/draft").replace("out/model.json")
        print(f"epoch {epoch}: validation loss {loss:.4f}")
        time.sleep(options.pause)


if __name__ == "__main__":
    main()
