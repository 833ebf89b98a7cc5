"""One file per family. A metric is a function with the `metric` decorator."""
