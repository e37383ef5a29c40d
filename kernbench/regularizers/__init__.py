"""The regularizers: the public API, layer selection and the literal formulas, above the fast engine's parts."""
