"""`tgo doctor`: what is installed, and whether the device computes what the CPU does."""
