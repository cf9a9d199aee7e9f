# yaml-language-server: $schema=../schemas/profile.json
description: Four L40S, 48 GB each
instance_types: [g6e.12xlarge]
gpu_request: 4
cpu_request: 44
memory_request: 340Gi
shared_memory_size: 192Gi
image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
nodetier: gpul
max_gpus: 32
env:
  # A collective that fails ends the run, instead of hanging on rented GPUs.
  TORCH_NCCL_ASYNC_ERROR_HANDLING: "1"
device_configs:
  train/act/train.sh: train/act/configs/aws_gpul.yaml
