"""HTML pages about a run, and tables that compare runs."""
