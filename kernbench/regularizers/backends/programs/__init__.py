"""Triton programs, and the functions that launch them. Each does what its namesake in `Portable` does."""
