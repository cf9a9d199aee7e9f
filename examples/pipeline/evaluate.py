"""Prints how a model does on the test set: evaluate.py DATA_FOLDER MODEL_FILE."""

import json
import sys
from pathlib import Path

import network

if __name__ == "__main__":
    points, units = (
        json.loads(path.read_text()) for path in (Path(sys.argv[1], "test.json"), Path(sys.argv[2]))
    )
    loss, accuracy = network.score(units, points)
    print(f"test loss {loss:.4f}, accuracy {accuracy:.3f}")
