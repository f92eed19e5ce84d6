"""What each benchmark's organisers fixed: the layout of its data, its run files and its score.

The Datasets and DataModules here are public, and load torch on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
