"""The `slurm` target: each run is a batch job, and a folder on the cluster's shared file system."""
