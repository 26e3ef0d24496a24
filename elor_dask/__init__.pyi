# Type checkers read this file, and so does `__init__.py`. "X as X" marks a name as public.

from . import metrics as metrics
from . import plots as plots
from ._version import __version__ as __version__
from .core.errors import ElorError as ElorError
from .core.errors import ElorWarning as ElorWarning
from .estimators.elor import ELOR as ELOR
from .estimators.loading import load as load
from .estimators.threshold import OrdinalDiscriminant as OrdinalDiscriminant
from .estimators.threshold import OrdinalLogistic as OrdinalLogistic
from .estimators.threshold import OrdinalSVM as OrdinalSVM
from .experiments.records import load_experiment as load_experiment
from .experiments.scaling.charts import plot_scaling as plot_scaling
from .report.document import write_report as write_report
from .report.paper import print_summary as print_summary
from .report.paper import regression_table as regression_table
from .workflows.calibrate import calibrate as calibrate
from .workflows.compare import compare as compare
from .workflows.evaluate import evaluate as evaluate
from .workflows.fit import fit as fit
from .workflows.ingest import ingest as ingest
from .workflows.predict import predict as predict
from .workflows.synth import synth as synth
from .workflows.tune import tune as tune
from .workflows.update import update as update
