"""The `batch` target: each run is an AWS Batch job."""
