"""The runner in a Slurm job, and on the login node."""
