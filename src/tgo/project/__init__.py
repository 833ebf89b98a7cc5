"""Making and configuring experiment repos."""
