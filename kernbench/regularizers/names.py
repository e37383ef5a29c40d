"""The names that suites and stored runs share with the regularizers. No torch."""

BASE = "base"  # the method that does nothing
ENGINES = ("fast", "reference")
KINDS = ("conv", "pointwise", "linear")
AUTO = "auto"
STRENGTH = 0.1  # under an `auto` coefficient, the penalty's first gradient as a share of the loss's

# The built-in methods' options at their defaults, which tables leave unsaid.
USUAL_OPTIONS = {"side": "rows", "squared": True, "iterations": 2, "antipodal": True}
USUAL_OPTIONS |= {"ratio": 0.1, "target_angle": 90.0, "power": 2.0, "sharpness": 10.0}
USUAL_OPTIONS |= {"gain": 1.0, "rounds": 5, "scale": 1.414, "epsilon": 0.5}
