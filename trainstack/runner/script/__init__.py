"""One node's script: its code, arguments, environment, shell, outputs and failure."""
