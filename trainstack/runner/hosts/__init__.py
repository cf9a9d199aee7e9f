"""What differs between the places where a runner runs. Each folder's `host` module has a `find_host`."""
