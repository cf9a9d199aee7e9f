"""The `local` target: each run is a detached process and a folder under TRAINSTACK_HOME."""
