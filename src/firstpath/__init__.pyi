# The public interface. __init__.py imports each name on first use; type checkers read it here.
from .api import calibrate_anchors as calibrate_anchors
from .api import fit as fit
from .core.errors import InputError as InputError
from .core.fixes import Fix as Fix
from .core.fixes import Fixes as Fixes
from .error_models.base import ErrorModel as ErrorModel
from .error_models.base import make_likelihoods as make_likelihoods
from .error_models.model import Model as Model
from .error_models.model import load as load
from .error_models.registry import register_error_model as register_error_model
from .evaluation.experiments.evaluate import evaluate as evaluate
from .evaluation.monte_carlo.sweep import sweep as sweep
from .gateway.loop import Gateway as Gateway
from .gateway.sources.base import SourceConfig as SourceConfig
from .ml.fce import FCE as FCE
from .ml.fuzzy_gpr import FuzzyGPR as FuzzyGPR
from .ml.gpr import GPR as GPR
from .ml.lssvm import LSSVM as LSSVM
from .ml.lssvm import LSSVMClassifier as LSSVMClassifier
from .ml.lssvm import LSSVMRegressor as LSSVMRegressor
from .ml.mibc import MIBC as MIBC
from .ml.svdd import SVDD as SVDD
from .positioning.least_squares.multilaterate import multilaterate as multilaterate
from .positioning.locator import Locator as Locator
from .simulation.simulator import simulate as simulate
from .tracking.config import TrackerConfig as TrackerConfig
from .tracking.smoothing.smoother import Smoother as Smoother
from .tracking.tracker import Tracker as Tracker

__version__: str
