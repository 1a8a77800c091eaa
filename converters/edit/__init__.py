"""Edits of a model."""
