"""What a file holds, as plain objects."""
