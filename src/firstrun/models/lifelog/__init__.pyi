from . import adlt as adlt
from . import adlt_report as adlt_report
from . import inputs as inputs
from . import lmrt as lmrt
from . import lmrt_report as lmrt_report
from . import model as model
from . import settings as settings
from . import train as train
