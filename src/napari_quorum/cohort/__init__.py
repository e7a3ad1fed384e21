"""Many scans with one set of settings: a folder for each, and one table and chart of them all."""
