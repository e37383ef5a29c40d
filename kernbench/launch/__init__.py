"""Planning a grid of runs, and carrying it out here, on several devices or on Slurm."""
