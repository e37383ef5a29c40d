"""The search for the largest smallest angle."""
