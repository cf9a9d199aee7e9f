"""`trainstack ui`: a dashboard on this machine that only reads."""
