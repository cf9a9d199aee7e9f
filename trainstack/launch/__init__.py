"""Keeps the import path that other Pulumi programs use. The code is in trainstack.runs."""
