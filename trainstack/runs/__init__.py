"""Plans, launches, watches and stops runs, in the same way on every target. It imports no Pulumi."""
