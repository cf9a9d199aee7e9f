"""Stages a run's code as one content-addressed archive, so that jobs need neither git nor a network."""
