"""What `kernbench evaluate` measures of a trained network."""
