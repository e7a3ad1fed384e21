"""Files to volumes and results, and back."""
