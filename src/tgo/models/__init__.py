"""Building timm models and feeding them images."""
