"""Checkpoint files: tensors and plain values without a program."""
