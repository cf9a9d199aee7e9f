# yaml-language-server: $schema=../schemas/profile.json
description: One L4, 24 GB
instance_types: [g6.xlarge]
gke_machine_type: g2-standard-8
gpu_request: 1
cpu_request: 3
memory_request: 13Gi
shared_memory_size: 8Gi
image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
nodetier: gpus
max_gpus: 32
env:
  # A collective that fails ends the run, instead of hanging on rented GPUs.
  TORCH_NCCL_ASYNC_ERROR_HANDLING: "1"
device_configs:
  train/act/train.sh: train/act/configs/aws_gpus.yaml
