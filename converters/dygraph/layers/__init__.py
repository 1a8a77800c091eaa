"""Paddle layers as subjects of a check. Importing anything from here imports Paddle."""
