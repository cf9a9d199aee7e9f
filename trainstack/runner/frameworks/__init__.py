"""What a framework needs beyond a command that starts it."""
