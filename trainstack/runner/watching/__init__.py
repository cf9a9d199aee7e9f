"""Watches over a live attempt: its nodes' health, its time limit, and whether it hangs or wastes its GPUs."""
