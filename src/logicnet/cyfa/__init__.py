"""Classifiers on a frozen backbone: features are computed once, and only a small linear head is fitted."""

from logicnet.cyfa.classifiers import FrozenClassifier, GraphClassifier, NodeClassifier
from logicnet.cyfa.head import Alignment
from logicnet.cyfa.loading import load

__all__ = ["Alignment", "FrozenClassifier", "GraphClassifier", "NodeClassifier", "load"]
