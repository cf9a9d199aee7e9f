"""The `trainstack` command: what Pulumi has no verb for."""
