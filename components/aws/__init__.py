"""The components that make a platform in an AWS account. Only they import pulumi_aws."""
