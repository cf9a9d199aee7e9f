"""Compares runs: which hardware and which settings, at what cost."""
