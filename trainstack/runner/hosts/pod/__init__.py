"""The runner in a Kubernetes pod."""
