"""Where images, labels and features come from: a small reader for each layout."""
