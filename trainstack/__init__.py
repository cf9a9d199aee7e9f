"""Config, profiles, targets, the in-job runner and the CLI: everything that needs no Pulumi engine."""
