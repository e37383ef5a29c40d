"""Choosing, describing and budgeting a device."""
