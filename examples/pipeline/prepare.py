"""Writes points on two noisy spirals, split into three sets, to data/."""

import json
import math
import random
from pathlib import Path


def point(chance: random.Random) -> tuple[float, float, int]:
    label, along = chance.randrange(2), chance.uniform(0.15, 1)
    angle = 2.5 * math.pi * along + math.pi * label
    x, y = (along * wave(angle) + chance.gauss(0, 0.06) for wave in (math.cos, math.sin))
    return x, y, label


def main() -> None:
    chance = random.Random(0)
    Path("data").mkdir(exist_ok=True)
    for name, count in {"train": 400, "validation": 200, "test": 400}.items():
        Path("data", f"{name}.json").write_text(json.dumps([point(chance) for _ in range(count)]))
        print(f"wrote {count} points to data/{name}.json")


if __name__ == "__main__":
    main()
