from . import decision as decision
from . import module as module
from . import network as network
from . import pipeline as pipeline
from . import report as report
from . import settings as settings
from . import validation as validation
