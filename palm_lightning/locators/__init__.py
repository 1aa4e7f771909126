"""Ways to find the palm in a photo."""
