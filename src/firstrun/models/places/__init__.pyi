from . import decision as decision
from . import model as model
from . import plain as plain
from . import report as report
from . import settings as settings
from . import train as train
