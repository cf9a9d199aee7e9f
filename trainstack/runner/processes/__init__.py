"""Finding, signalling and reaping a script's processes."""
