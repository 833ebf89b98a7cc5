"""The extract stage: from checkpoints to the features of every layer."""
