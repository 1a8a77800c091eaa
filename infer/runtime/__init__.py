"""Takes the steps of a plan."""
