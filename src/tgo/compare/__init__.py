"""Several runs side by side: `tgo compare`."""
