"""Classifiers on a frozen backbone: features are computed once, and only a small linear head is fitted."""

from logicnet.cyfa.base import load
from logicnet.cyfa.classifiers import FrozenClassifier, GraphClassifier, NodeClassifier
from logicnet.cyfa.head import Alignment

__all__ = ["Alignment", "FrozenClassifier", "GraphClassifier", "NodeClassifier", "load"]
