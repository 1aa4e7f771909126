"""Ways to encode and compare ROIs."""
