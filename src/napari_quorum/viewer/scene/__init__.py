"""Layers, and the canvas that they are drawn on. No widget and no Qt."""
