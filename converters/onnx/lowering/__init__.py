"""The driver that takes a canonical program through the rules."""
