"""The library: thin entry points to the code that the stages run."""
