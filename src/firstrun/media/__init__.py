"""Reading photos, depth, sound and video: a file's array, and the time at which it was captured."""
