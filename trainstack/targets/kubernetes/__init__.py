"""The `kubernetes` target: each run is a Kubeflow TrainJob with a runtime of its own."""
