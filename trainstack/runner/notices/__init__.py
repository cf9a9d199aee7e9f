"""Tells `notify.url` of a run's events, once for each."""
