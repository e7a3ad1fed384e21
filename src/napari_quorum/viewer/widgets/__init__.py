"""The widgets that start runs, and the controls that they share with the dock."""
