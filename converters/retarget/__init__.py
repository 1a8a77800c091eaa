"""A canonical program as a model of any generation."""
