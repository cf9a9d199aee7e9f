# yaml-language-server: $schema=../schemas/profile.json
description: No GPU
instance_types: [m6i.large, m6i.xlarge, m5.xlarge]
gke_machine_type: n2-standard-4
gpu_request: 0
cpu_request: 1
memory_request: 4Gi
shared_memory_size: 1Gi
image: python:3.12.11-slim-bookworm
disk_size: 100Gi
max_cpus: 100
