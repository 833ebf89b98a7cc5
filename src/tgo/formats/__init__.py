"""The files that pass between stages. Each format carries a version."""
