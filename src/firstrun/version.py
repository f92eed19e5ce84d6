"""The release, and the format of what it stores."""

__version__ = "0.3.0"
FORMAT = 3
