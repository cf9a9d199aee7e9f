# yaml-language-server: $schema=../schemas/profile.json
description: One Trainium chip, on Batch
instance_types: [trn1.2xlarge]
shared_memory_size: 4Gi
image: public.ecr.aws/neuron/pytorch-training-neuronx:2.5.1-neuronx-py310-sdk2.22.0-ubuntu22.04
