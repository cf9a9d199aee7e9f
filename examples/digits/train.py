"""Trains a small neural network on scikit-learn's handwritten digits, and resumes if interrupted.

Settings come from the environment: EPOCHS, LEARNING_RATE, and EPOCH_SECONDS, a pause that
leaves time to try interrupting it.
"""

import json
import os
import pickle
import signal
import sys
import threading
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

EPOCHS = int(os.environ.get("EPOCHS", "30"))
CHECKPOINT = Path(os.environ.get("TRAIN_CHECKPOINT_DIR", ".")) / "model.pkl"
METRICS = Path(os.environ.get("TRAIN_METRICS_FILE", "metrics.jsonl"))


def save(model: MLPClassifier, epoch: int) -> None:
    """Write, then rename: a crash in between leaves the last checkpoint whole."""
    draft = CHECKPOINT.with_suffix(".draft")
    draft.write_bytes(pickle.dumps((model, epoch)))
    draft.replace(CHECKPOINT)


def main() -> int:
    interrupted = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: interrupted.set())

    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(images / 16, labels, stratify=labels, random_state=0)
    if CHECKPOINT.exists():
        model, done = pickle.loads(CHECKPOINT.read_bytes())
        print(f"resuming after epoch {done}")
    else:
        rate = float(os.environ.get("LEARNING_RATE", "0.003"))
        model, done = MLPClassifier((128,), batch_size=32, learning_rate_init=rate, random_state=0), 0

    for epoch in range(done + 1, EPOCHS + 1):
        model.partial_fit(train_x, train_y, classes=range(10))
        accuracy = model.score(test_x, test_y)
        save(model, epoch)
        with METRICS.open("a") as file:
            print(json.dumps({"epoch": epoch, "loss": model.loss_, "accuracy": accuracy}), file=file)
        print(f"epoch {epoch:2}/{EPOCHS}  loss {model.loss_:.4f}  held-out accuracy {accuracy:.3f}")
        if interrupted.wait(float(os.environ.get("EPOCH_SECONDS", "0"))):
            print(f"stopping after epoch {epoch}")
            return 128 + signal.SIGTERM
    print(f"done: {model.score(test_x, test_y):.1%} of {len(test_y)} held-out digits are right")
    return 0


if __name__ == "__main__":
    sys.exit(main())
