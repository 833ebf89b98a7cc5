"""What needs a backward pass: the geometry of gradients, and the curvature of the loss."""
