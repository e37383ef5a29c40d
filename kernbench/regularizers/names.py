"""The names that suites and stored runs share with the regularizers. No torch."""

BASE = "base"  # the method that does nothing
ENGINES = ("fast", "reference")
KINDS = ("conv", "pointwise", "linear")
