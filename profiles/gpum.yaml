# yaml-language-server: $schema=../schemas/profile.json
description: One L40S, 48 GB
instance_types: [g6e.xlarge, g6e.2xlarge]
gpu_request: 1
cpu_request: 3
memory_request: 28Gi
shared_memory_size: 16Gi
image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
nodetier: gpum
max_gpus: 32
env:
  # A collective that fails ends the run, instead of hanging on rented GPUs.
  TORCH_NCCL_ASYNC_ERROR_HANDLING: "1"
device_configs:
  train/act/train.sh: train/act/configs/aws_gpus.yaml
