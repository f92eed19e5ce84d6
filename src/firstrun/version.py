"""The release, and the format of what it stores."""

__version__ = "0.4.0"
FORMAT = 4
