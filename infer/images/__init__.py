"""From image files to feeds, and from outputs to labels."""
