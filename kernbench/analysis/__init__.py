"""What stored runs show: groups, statistics and published figures. No torch."""
