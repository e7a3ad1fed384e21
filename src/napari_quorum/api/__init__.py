"""The calls that scripts, widgets and commands share."""
