"""From a checkpoint on disk to the weights that its network computes with. No pickle is ever executed."""
