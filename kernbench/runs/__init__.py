"""A run's settings, its identity, its record and the store. No torch."""
