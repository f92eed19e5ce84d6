"""`backbone=package.module:Name`: a user's own network as a backbone."""

import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any


def names_own_class(name: str) -> bool:
    """`hf:NAME` is the hub's, never a module's."""
    return bool(re.fullmatch(r"(?!hf:)[^\W\d]\w*(\.\w+)*:[^\W\d]\w*", name))


def build_own(name: str) -> Any:
    """Calls the class or function with no arguments. As with `python -m`, the current folder is searched too."""
    module, _, attribute = name.partition(":")
    search_path = sys.path
    sys.path = [*search_path, str(Path.cwd())]
    try:
        return getattr(import_module(module), attribute)()
    finally:
        sys.path = search_path
