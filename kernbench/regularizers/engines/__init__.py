"""Three ways to evaluate a penalty: the literal formula, the fast heads, and those as one compiled operator."""
