"""What tgo knows of a model: its layers, their roles and axes, and how to run it."""
