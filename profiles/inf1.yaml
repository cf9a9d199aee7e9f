# yaml-language-server: $schema=../schemas/profile.json
description: One Inferentia chip, on Batch
instance_types: [inf1.2xlarge]
shared_memory_size: 4Gi
image: public.ecr.aws/neuron/pytorch-inference-neuron:1.13.1-neuron-py310-sdk2.20.2-ubuntu20.04
