"""The canonical program: one pure SSA form for all three generations."""
