"""Estimates pi on every node of a Ray cluster, and says which node did what."""

import json
import os
import random
import socket
import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

POINTS = 1_000_000


def count_hits(seed: int) -> tuple[str, int]:
    draw = random.Random(seed).random
    return socket.gethostname(), sum(draw() ** 2 + draw() ** 2 < 1 for _ in range(POINTS))


ray.init()  # trainstack has started the cluster, and set RAY_ADDRESS
places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
task = ray.remote(count_hits)
results = ray.get([task.options(scheduling_strategy=place).remote(seed) for seed, place in enumerate(places)])
for host, hits in results:
    print(f"{host}: {hits} of {POINTS} points are inside the circle")

pi = 4 * sum(hits for _, hits in results) / (POINTS * len(results))
row = {"pi": pi, "nodes": len(results), "hosts": len(dict(results)), "cpus": ray.cluster_resources()["CPU"]}
with open(os.environ["TRAIN_METRICS_FILE"], "a") as file:
    print(json.dumps(row), file=file)
print(f"pi is about {pi:.4f}")
time.sleep(float(os.environ.get("LINGER_SECONDS", "0")))
