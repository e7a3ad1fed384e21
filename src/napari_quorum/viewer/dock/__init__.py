"""The metrics dock: a page for each question about a result."""
