"""Checkpoints in memory."""
