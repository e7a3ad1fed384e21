"""What is done to an image before the members see it: mask, sample, gain, filter, strokes."""
