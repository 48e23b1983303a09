"""What the three kinds of model share: choosing a backbone, fitting its head, and predicting.

Modules that need torch are imported where they are used. The default path never loads it, which saves over a second
of each command.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from scipy.special import softmax

from logicnet.cyfa.blocks import blas_threads_for
from logicnet.cyfa.closed_form import fit_closed_form
from logicnet.cyfa.curve import draw_energy
from logicnet.cyfa.graph_backbones import BackboneState
from logicnet.cyfa.head import Alignment, HeadFit, LinearHead, Norm, check_choice, clearly_better
from logicnet.cyfa.inputs import ArrayInput, as_array, as_matrix
from logicnet.cyfa.saved import FittedModel
from logicnet.cyfa.settings import TORCH_BACKBONES
from logicnet.cyfa.targets import HeadTargets, as_labels, encode_labels, is_missing, split_rows
from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.tensors.plain import is_tensor

if TYPE_CHECKING:
    from torch import nn

    from logicnet.rules import Rules

METHODS = ("auto", "ridge", "lda", "cyfa")
GivenArrays = Mapping[str, ArrayInput] | None


@dataclass(frozen=True)
class Trial:
    """A backbone, what it read and drew, and the closed-form head on its features."""

    backbone: str
    data: Any
    state: BackboneState
    fit: HeadFit

    def summary(self) -> dict[str, Any]:
        """An entry of `selection_`."""
        return {
            "backbone": self.backbone,
            "method": self.fit.method,
            "features": len(self.fit.head.centre),
            "loss": float(self.fit.losses.mean()),
            "accuracy": self.fit.accuracy,
        }


def best_trial(trials: Sequence[Trial]) -> Trial:
    """The first trial, unless a later one is clearly better."""
    best, *challengers = trials
    for challenger in challengers:
        if clearly_better(challenger.fit.losses, best.fit.losses):
            best = challenger
    return best


class BackboneModel(FittedModel):
    """A frozen backbone and a linear head. `FrozenClassifier` describes the arguments and the attributes."""

    AUTO: ClassVar[tuple[str, ...]] = ()  # in order: a later one is chosen only if it is clearly better
    BUILT_IN: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        backbone: Any = "auto",
        method: str = "auto",
        *,
        alignment: Alignment | None = None,
        rules: "Rules | None" = None,
        seed: int = 0,
        random_state: int | np.random.RandomState | None = None,
        progress: bool = False,
    ) -> None:
        self.backbone = backbone
        self.method = method
        self.alignment = alignment
        self.rules = rules
        self.seed = seed
        self.random_state = random_state
        self.progress = progress

    def check_options(self) -> None:
        """Refuse options that do not fit together. `fit` does this first."""
        check_choice("method", self.method, METHODS)
        if self.alignment is not None and self.method != "cyfa":
            raise InputError(
                f'The alignment settings apply only to the method "cyfa", and the method is "{self.method}".'
            )
        if self.rules is not None and self.method == "lda":
            raise InputError('The method "lda" cannot take rules.', hint='Use "auto", "ridge" or "cyfa".')
        if self.rules is not None and not hasattr(self.rules, "layout"):
            raise InputError(f"rules must be a logicnet.Rules; got a {type(self.rules).__name__}.")
        candidates = self._candidates()
        if self._alignment.backbone_period and candidates not in (("gcn",), ("module",)):
            raise InputError('Backbone updates need a backbone with trainable weights: "gcn" or a torch module.')

    @property
    def _alignment(self) -> Alignment:
        return self.alignment or Alignment()

    def _drawn_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        seed = self.seed if self.random_state is None else self.random_state
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
            raise InputError(f"The seed must be a whole number from 0 up; got {seed!r}.")
        return int(seed)

    @property
    def head_(self) -> LinearHead:
        """The fitted head."""
        return self._fitted().head

    @property
    def method_(self) -> str:
        """How the head was fitted: "ridge", "lda" or "cyfa"."""
        return self._fitted().method

    def plot_energy(self, path: PathLike) -> None:
        """Draw the projection-energy curve.

        Args:
            path: The picture to write. Its name ends in .png, .svg or .pdf.
        """
        draw_energy(self._fitted(), path)

    def accuracy_of(
        self, predicted: ArrayInput, y: ArrayInput, rows: np.ndarray | None = None, weights: ArrayInput = None
    ) -> float:
        """The share of the known labels in `y`, or in its `rows`, that `predicted` has right. NaN if none is known."""
        predicted = as_array(predicted)
        truth = as_labels(y, len(predicted), columns=self.rules is not None)
        weights = np.ones(len(truth)) if weights is None else as_array(weights)
        if rows is not None:
            predicted = predicted[rows]
            truth = truth[rows]
            weights = weights[rows]
        if self.rules is not None:
            from logicnet.cyfa.rule_targets import as_assignment

            predicted = as_assignment(self.rules, predicted)
            truth = as_assignment(self.rules, truth)
        known = ~is_missing(truth)
        if not known.any():
            return math.nan
        right = predicted[known] == truth[known]
        return float(np.average(right, weights=weights[np.nonzero(known)[0]]))

    # Backbones. `data` holds rows of any kind, or is a `FeatureGraph`.

    def _candidates(self) -> tuple[str, ...]:
        """The names of the backbones to choose among. A caller's own is named "module"."""
        if hasattr(self.backbone, "state_dict"):
            return ("module",)
        if not isinstance(self.backbone, str | list | tuple) or not self.backbone:
            raise InputError(f"backbone must be a name, a list of names or a torch module; got {self.backbone!r}.")
        if self.backbone == "auto":
            return self.AUTO
        names = (self.backbone,) if isinstance(self.backbone, str) else tuple(self.backbone)
        for name in names:
            check_choice("backbone", name, self.BUILT_IN)
        return names

    def _built_in_features(
        self, name: str, data: Any, rows: np.ndarray | None, state: BackboneState, fitting: bool
    ) -> np.ndarray:
        """A new float32 array of the features of `rows`, or of all rows. While `fitting`, this may fill in `state`."""
        raise NotImplementedError

    def _norm(self, name: str) -> Norm:
        """How the closed forms normalise each row of a backbone's features."""
        return "none"

    def _features(
        self, name: str, data: Any, rows: np.ndarray | None, state: BackboneState, fitting: bool = False
    ) -> np.ndarray:
        if name not in TORCH_BACKBONES:
            return self._built_in_features(name, data, rows, state, fitting)
        import torch

        assert self.module_ is not None
        with torch.no_grad():
            return np.array(as_matrix(self._embed(self.module_, data, rows), "The backbone's output"))

    def _embed(self, module: "nn.Module", data: Any, rows: np.ndarray | None) -> Any:
        """A module's features of `rows`, as a tensor that carries gradients."""
        from logicnet.cyfa.modules import embed_graph

        return embed_graph(module, data, rows)

    # Fitting.

    def _start_fit(self, given: GivenArrays) -> None:
        """Check the options, and drop any earlier fit."""
        self.check_options()
        self._check_given(given)
        self._forget()
        self.seed_ = self._drawn_seed()

    def _targets(
        self,
        y: ArrayInput,
        size: int,
        train_idx: ArrayInput,
        val_idx: ArrayInput,
        given: GivenArrays,
        minus_one_is_unlabelled: bool = False,
    ) -> tuple[np.ndarray, HeadTargets]:
        """The rows to fit and validate on, with their labels."""
        labels = as_labels(y, size, columns=self.rules is not None)
        rows, train = split_rows(labels, train_idx, val_idx, minus_one_is_unlabelled)
        self._returns_tensors = is_tensor(y) or (isinstance(y, list | tuple) and is_tensor(y[0]))
        if self.rules is None:
            self.classes_, targets = encode_labels(labels[rows], train)
            return rows, targets
        from logicnet.cyfa.rule_targets import encode_assignments

        self.classes_, rows, targets = encode_assignments(self.rules, labels, rows, train, given)
        return rows, targets

    def _check_given(self, given: GivenArrays, known: ArrayInput = None) -> None:
        if self.rules is None and (given or known is not None):
            name = "given" if given else "known"
            raise InputError(
                f"`{name}` feeds rules, and this classifier has none.", hint="Pass rules= when you build it."
            )

    def _fit(self, candidates: Sequence[str], data: Any, rows: np.ndarray, targets: HeadTargets) -> Any:
        """Choose a backbone and fit its head. Returns `data` as that backbone reads it."""
        # With one label a class no row can be held out, and a score on the training rows says nothing.
        unscored = self.rules is None and len(rows) == targets.width
        if unscored:
            candidates = candidates[:1]
        if "module" in candidates:
            self.module_ = cast("nn.Module", self.backbone)
        elif "gcn" in candidates:
            from logicnet.cyfa.modules import random_gcn

            self.module_ = random_gcn(data.x.shape[1], self.seed_)
        self.backbone_ = candidates[0]
        if self.method == "cyfa" and len(candidates) == 1:
            self.fit_ = self._fit_by_gradient(data, rows, targets)
            return data

        # The closed form picks the backbone for the gradient method too, at a fraction of the cost.
        best, trials = self._compare(candidates, data, rows, targets)
        if unscored:
            best = replace(best, fit=replace(best.fit, accuracy=math.nan))
        else:
            self.selection_ = [trial.summary() for trial in trials]
        self.backbone_ = best.backbone
        self.state_ = best.state
        if "gcn" in candidates and best.backbone != "gcn":
            self.module_ = None
        self.fit_ = self._fit_by_gradient(best.data, rows, targets) if self.method == "cyfa" else best.fit
        return best.data

    def _compare(
        self, candidates: Sequence[str], data: Any, rows: np.ndarray, targets: HeadTargets
    ) -> tuple[Trial, list[Trial]]:
        """The best trial, and one for each candidate."""
        trials = [self._trial(name, data, rows, targets) for name in candidates]
        return best_trial(trials), trials

    def _trial(self, name: str, data: Any, rows: np.ndarray, targets: HeadTargets, quick: bool = False) -> Trial:
        state: BackboneState = {}
        features = self._features(name, data, rows, state, fitting=True)
        return Trial(name, data, state, self._fit_closed_form(features, targets, self._norm(name), quick))

    def _fit_closed_form(self, features: np.ndarray, targets: HeadTargets, norm: Norm, quick: bool = False) -> HeadFit:
        """A head on `features`, which are overwritten. A `quick` one serves only to rank backbones."""
        with blas_threads_for(features.size):
            if self.rules is not None:
                from logicnet.cyfa.rule_head import fit_rule_head
                from logicnet.cyfa.rule_targets import RuleHeadTargets

                assert isinstance(targets, RuleHeadTargets)
                return fit_rule_head(features, targets, norm, quick)
            methods = (self.method,) if self.method in ("ridge", "lda") else ("ridge", "lda")
            return fit_closed_form(features, targets, norm, methods, quick)

    def _fit_by_gradient(self, data: Any, rows: np.ndarray, targets: HeadTargets) -> HeadFit:
        import torch

        from logicnet.cyfa.alignment import AlignmentTrainer
        from logicnet.cyfa.period import train_at_chosen_period
        from logicnet.training.loop import seeded

        features = self._features(self.backbone_, data, rows, self.state_, fitting=True)
        frozen = self.module_
        if self._alignment.backbone_period and (frozen is None or not list(frozen.parameters())):
            raise InputError("Backbone updates need a backbone with weights, and this one has none.")

        def train(settings: Alignment) -> HeadFit:
            with seeded(self.seed_), torch.inference_mode(False):
                if frozen is None or not settings.backbone_period:
                    return AlignmentTrainer(features, targets, settings).run(self.progress)
                backbone = copy.deepcopy(frozen)  # the caller's module stays as it is
                self.module_ = backbone

                def embed(some: np.ndarray) -> torch.Tensor:
                    return self._embed(backbone, data, rows[some])

                return AlignmentTrainer(features, targets, settings, backbone, embed).run(self.progress)

        return train_at_chosen_period(train, self._alignment, targets.train)

    # Predicting.

    def _logits(self, data: Any) -> np.ndarray:
        return self.head_.logits(self._features(self.backbone_, data, None, self.state_))

    def labels_of(self, logits: np.ndarray, given: GivenArrays, known: ArrayInput = None) -> Any:
        """The best label for each row of logits, in the form that `fit` was given."""
        self._check_given(given, known)
        if self.rules is None:
            labels = logits.argmax(1)
        else:
            from logicnet.cyfa.rule_targets import teacher_of

            labels = teacher_of(self.rules, logits, given, known).mode.numpy()
        return self._as_returned(labels if self.classes_ is None else self.classes_[labels])

    def probabilities_of(self, logits: np.ndarray, given: GivenArrays, known: ArrayInput = None) -> Any:
        """The probabilities for each row of logits: under rules, the teacher's marginals."""
        self._check_given(given, known)
        if self.rules is None:
            return self._as_returned(softmax(logits, axis=1))
        from logicnet.cyfa.rule_targets import teacher_of

        return self._as_returned(teacher_of(self.rules, logits, given, known).marginals.numpy())

    def _as_returned(self, answer: np.ndarray) -> Any:
        """A tensor if the labels came as tensors, and otherwise the array."""
        if not self._returns_tensors:
            return answer
        import torch

        return torch.from_numpy(answer)
