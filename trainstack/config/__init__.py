"""A stack's config, from the text that Pulumi holds to validated models."""
