"""Hardware profiles, and the instance types that they name."""
