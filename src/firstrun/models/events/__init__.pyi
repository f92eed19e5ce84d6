from . import decision as decision
from . import media as media
from . import model as model
from . import report as report
from . import settings as settings
from . import train as train
