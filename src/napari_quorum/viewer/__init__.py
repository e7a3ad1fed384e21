"""Layers, widgets and docks. The only code that imports napari or Qt."""
