"""The measure stage: every metric at every layer and checkpoint."""
