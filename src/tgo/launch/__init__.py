"""Running a stage for DVC. Nothing here shapes a result, so no stage depends on it."""
