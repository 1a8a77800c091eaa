"""Formulas that rules share."""
