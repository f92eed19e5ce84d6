from . import decision as decision
from . import model as model
from . import model_report as model_report
from . import plain as plain
from . import report as report
from . import settings as settings
from . import svm as svm
from . import train as train
