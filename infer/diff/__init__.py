"""Compares two models or checkpoints: structure, weights and, given inputs, what they compute."""
