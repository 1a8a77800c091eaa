"""From images to feeds, and from outputs to results."""
