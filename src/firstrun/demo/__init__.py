"""Generated data in the real layouts, with a signal to learn."""
