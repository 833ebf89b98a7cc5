"""The train stage: from prepared images to checkpoints."""
