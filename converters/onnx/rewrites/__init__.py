"""Changes to a lowered graph that keep its results and make it faster."""
