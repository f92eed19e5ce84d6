from . import decision as decision
from . import module as module
from . import pipeline as pipeline
from . import report as report
from . import settings as settings
from . import svm as svm
