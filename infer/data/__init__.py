"""Feeds and results in files."""
