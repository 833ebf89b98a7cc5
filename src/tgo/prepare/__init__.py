"""The prepare stage: from a source of images to decoded arrays and a fixed sample."""
