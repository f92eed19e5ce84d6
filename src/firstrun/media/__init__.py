"""A file -> an array or a capture time."""
