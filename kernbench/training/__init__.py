"""Models, optimisers, the step, its graphs, and one run."""
