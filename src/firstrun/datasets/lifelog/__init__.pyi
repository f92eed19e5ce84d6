from . import adlt_runs as adlt_runs
from . import adlt_scoring as adlt_scoring
from . import demo as demo
from . import lmrt_runs as lmrt_runs
from . import lmrt_scoring as lmrt_scoring
from . import records as records
