"""A run's data, as plain values."""
