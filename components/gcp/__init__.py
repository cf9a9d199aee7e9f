"""The components that make a platform in a Google Cloud project. Only they import pulumi_gcp."""
