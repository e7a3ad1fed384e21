"""Types, grids and the block executor, on which all the rest is built."""
