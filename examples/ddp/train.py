"""Data-parallel training with torch on any number of nodes. Launch it with `run.framework: torch`.

Each process draws its own batches, and all learn one classifier for points inside a circle.
Settings come from the environment: STEPS, and STEP_SECONDS, a pause that leaves time to interrupt it.
"""

import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

STEPS = int(os.environ.get("STEPS", "300"))
CHECKPOINT = Path(os.environ["TRAIN_CHECKPOINT_DIR"]) / "model.pt"


def points(count: int, seed: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.rand(count, 2, generator=torch.Generator().manual_seed(seed)).to(device) * 2 - 1
    return inputs, (inputs.norm(dim=1) < 0.8).long()


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    print(f"rank {rank} of {world} on {device}")

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 2)).to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    done = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT, map_location=device)
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
        print(f"resuming after step {done}")
    model = nn.parallel.DistributedDataParallel(network)

    test_x, test_y = points(2000, 0, device)
    for step in range(done + 1, STEPS + 1):
        inputs, labels = points(128, step * world + rank, device)
        loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and (step % 20 == 0 or step == STEPS):
            draft = CHECKPOINT.with_suffix(".draft")
            torch.save(
                {"network": network.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, draft
            )
            draft.replace(CHECKPOINT)
            accuracy = (network(test_x).argmax(dim=1) == test_y).float().mean().item()
            row = {"step": step, "loss": loss.item(), "accuracy": accuracy, "world_size": world}
            with open(os.environ["TRAIN_METRICS_FILE"], "a") as file:
                print(json.dumps(row), file=file)
            print(f"step {step}/{STEPS}  loss {loss.item():.4f}  held-out accuracy {accuracy:.3f}")
        time.sleep(float(os.environ.get("STEP_SECONDS", "0")))

    print(f"weights sum to {sum(weights.sum().item() for weights in network.parameters()):.6f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
