# yaml-language-server: $schema=../schemas/profile.json
description: One H100, 80 GB
instance_types: [p5.4xlarge]
gke_machine_type: a3-highgpu-8g
gpu_request: 1
cpu_request: 15
memory_request: 228Gi
shared_memory_size: 128Gi
image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
nodetier: h100
max_gpus: 32
env:
  # A collective that fails ends the run, instead of hanging on rented GPUs.
  TORCH_NCCL_ASYNC_ERROR_HANDLING: "1"
device_configs:
  train/act/train.sh: train/act/configs/aws_gpus.yaml
