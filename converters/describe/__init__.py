"""Reports on a model that change nothing."""
