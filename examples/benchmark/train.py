"""Measures the inference latency and throughput of a small transformer encoder, with random weights."""

import json
import os
import statistics
import time

import torch

BATCH_SIZE = int(os.environ.get("BATCH_SIZE", "8"))
LENGTH = int(os.environ.get("MAX_LENGTH", "128"))
LAYERS = int(os.environ.get("LAYERS", "4"))
REQUESTS = int(os.environ.get("REQUESTS", "200"))
PROCESSOR = os.environ.get("PROCESSOR", "cuda" if torch.cuda.is_available() else "cpu")
WIDTH = 256
WARM_UP = 5

device = "cuda" if PROCESSOR == "cuda" else "cpu"
layer = torch.nn.TransformerEncoderLayer(WIDTH, nhead=4, dim_feedforward=4 * WIDTH, batch_first=True)
model = torch.nn.TransformerEncoder(layer, LAYERS).eval().to(device)
batch = torch.randn(BATCH_SIZE, LENGTH, WIDTH)
if PROCESSOR == "neuron":
    import torch_neuronx

    model = torch_neuronx.trace(model, batch)


def request() -> float:
    """Seconds from a batch in main memory to its result there, which also waits for a GPU."""
    started = time.perf_counter()
    with torch.no_grad():
        model(batch.to(device)).cpu()
    return time.perf_counter() - started


latencies = [request() for _ in range(WARM_UP + REQUESTS)][WARM_UP:]
percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
row = {
    "model_name": f"encoder-{LAYERS}x{WIDTH}",
    "processor": PROCESSOR,
    "max_length": LENGTH,
    "batch_size": BATCH_SIZE,
    "samples": REQUESTS * BATCH_SIZE,
    **{f"latency_p{rank}": percentiles[rank - 1] for rank in (50, 90, 95)},
    "total_time": sum(latencies),
    "throughput": REQUESTS * BATCH_SIZE / sum(latencies),
}
print(json.dumps(row, indent=1))
with open(os.environ["TRAIN_METRICS_FILE"], "a") as file:
    print(json.dumps(row), file=file)
