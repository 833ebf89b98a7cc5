"""One file per family of models. Each defines a subclass of `Adapter`, and nothing lists them."""
