"""What a method is, its options, the built-in ones, and plug-ins."""
