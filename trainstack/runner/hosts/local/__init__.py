"""The runner on the launcher's own machine."""
