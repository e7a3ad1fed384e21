"""Saved runs: a result to a folder, and back."""
