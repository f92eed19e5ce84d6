from . import datamodule as datamodule
from . import demo as demo
from . import editions as editions
from . import records as records
from . import runs as runs
from . import scoring as scoring
