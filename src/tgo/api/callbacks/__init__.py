"""Recorders for training frameworks. Each imports its framework, which tgo does not need."""
