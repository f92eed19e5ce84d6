"""The release, and the format of what it stores."""

__version__ = "0.2.0"
FORMAT = 2
