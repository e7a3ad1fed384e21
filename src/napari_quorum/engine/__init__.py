"""Sample, fit and label. The only code that builds Dask graphs."""
