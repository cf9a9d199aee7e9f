"""The runner in an AWS Batch job."""
