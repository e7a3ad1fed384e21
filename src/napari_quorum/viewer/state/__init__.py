"""What is shown of a result, and how the user has changed it. No canvas, no napari, no Qt."""
