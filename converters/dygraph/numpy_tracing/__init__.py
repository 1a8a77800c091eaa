"""Tracing of NumPy functions into a canonical program. It needs no Paddle."""
