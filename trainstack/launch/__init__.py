"""Decides what an update does to runs. It needs no Pulumi engine."""
