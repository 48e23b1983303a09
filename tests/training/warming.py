"""Loaded once by the server from which the tests' processes are forked, so that none of them waits for a kernel."""

import gc

import numpy as np
from training import workers

import logicnet as ln
from logicnet import report  # noqa: F401
from logicnet.training import sources  # noqa: F401

x = np.random.default_rng(0).normal(size=(20, 2))
ln.RuleClassifier("label a, b\na -> b", epochs=1, refit=False).fit(x, np.sort(x > 0))
workers.QuestionAnswerer(steps=1, hops=2).fit([("a", "r", "b"), ("b", "r", "c")], [("beyond [a]?", ["c"])])
gc.freeze()  # or each process would copy all these pages in its first collection
