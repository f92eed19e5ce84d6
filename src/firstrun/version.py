"""The release, and the format of what it stores."""

__version__ = "0.5.0"
FORMAT = 4
