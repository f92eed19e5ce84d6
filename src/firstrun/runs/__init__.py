"""Run files: read, write and check."""
