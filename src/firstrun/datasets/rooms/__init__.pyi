from . import demo as demo
from . import labelled as labelled
from . import records as records
from . import runs as runs
from . import scoring as scoring
