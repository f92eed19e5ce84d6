"""From a benchmark's data folder to a scored run file. The names in `__all__` are public; the rest is private."""

__version__ = "0.1.0"

from firstrun.api import check, predict, read_run, score, train
from firstrun.errors import Fault, InputError
from firstrun.scoring import Scores

__all__ = ["Fault", "InputError", "Scores", "__version__", "check", "predict", "read_run", "score", "train"]
