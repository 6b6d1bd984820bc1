"""Error-entropy training of small neural networks, and the experiment that tests it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import load_results, run_experiment
    from .models.estimators import EEMClassifier, EEMRegressor
    from .models.model_file import load_model
    from .nn.costs import COSTS
    from .utils.errors import InputError

__version__ = "0.3.0"
__all__ = [
    "COSTS",
    "EEMClassifier",
    "EEMRegressor",
    "InputError",
    "load_model",
    "load_results",
    "run_experiment",
]

_MODULES_BY_EXPORT = {
    "COSTS": ".nn.costs",
    "EEMClassifier": ".models.estimators",
    "EEMRegressor": ".models.estimators",
    "InputError": ".utils.errors",
    "load_model": ".models.model_file",
    "load_results": ".api",
    "run_experiment": ".api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import eemrepro` and `--help` stay fast."""
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_EXPORT[name], __name__), name)
