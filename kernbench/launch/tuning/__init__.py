"""Tuning on held-out training images: first the recipe that all methods share, then each coefficient."""
