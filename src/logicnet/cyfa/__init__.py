"""Classifiers on a frozen backbone: features are computed once, and only a small linear head is fitted."""

from importlib import import_module
from typing import TYPE_CHECKING

# Names load on first use: the commands do without scikit-learn, which takes longer to import than they take to run.
_HOMES = {
    "Alignment": "head",
    "FrozenClassifier": "classifiers",
    "GraphClassifier": "classifiers",
    "NodeClassifier": "classifiers",
    "load": "classifiers",
}
__all__ = ["Alignment", "FrozenClassifier", "GraphClassifier", "NodeClassifier", "load"]

if TYPE_CHECKING:
    from logicnet.cyfa.classifiers import FrozenClassifier, GraphClassifier, NodeClassifier, load
    from logicnet.cyfa.head import Alignment
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
