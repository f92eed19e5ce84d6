"""Silencing the libraries' notes, warnings and progress bars, without changing the user's."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

_LOGGERS = ("lightning", "lightning.pytorch", "lightning.fabric", "huggingface_hub", "timm")


@contextmanager
def quiet() -> Iterator[None]:
    """Silence Lightning, timm and the hub for the while."""
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for name in _LOGGERS:
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


@contextmanager
def quiet_transformers() -> Iterator[ModuleType]:
    """Yield the transformers library, with its notes and progress bars off for the while."""
    import transformers  # It takes seconds, and a timm backbone never needs it.

    log = transformers.logging
    verbosity = log.get_verbosity()
    had_progress_bar = log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(verbosity)
        if had_progress_bar:
            log.enable_progress_bar()
