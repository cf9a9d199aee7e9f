# yaml-language-server: $schema=../schemas/profile.json
description: Eight A100, 80 GB each
instance_types: [p4de.24xlarge]
gke_machine_type: a2-ultragpu-8g
gpu_request: 8
cpu_request: 90
memory_request: 1040Gi
shared_memory_size: 576Gi
image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
nodetier: a100-80
max_gpus: 32
env:
  # A collective that fails ends the run, instead of hanging on rented GPUs.
  TORCH_NCCL_ASYNC_ERROR_HANDLING: "1"
device_configs:
  train/act/train.sh: train/act/configs/aws_a100.yaml
