"""What each benchmark's organisers fixed."""
