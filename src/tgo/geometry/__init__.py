"""Arrays in, numbers out. Nothing here imports torch or touches a file."""
