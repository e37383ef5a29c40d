"""From a YAML suite to settings. No torch."""
