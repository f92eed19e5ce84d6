from . import decision as decision
from . import memory as memory
from . import method as method
from . import network as network
from . import pipeline as pipeline
from . import report as report
from . import settings as settings
