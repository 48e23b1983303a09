"""What the three classifiers share: choosing a backbone, fitting its head, predicting, saving and restoring.

Modules that need torch are imported where they are used. The default path never loads it, which saves over a second
of each command.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import msgspec
import numpy as np
from scipy.special import softmax

from logicnet.cyfa.blocks import blas_threads_for
from logicnet.cyfa.closed_form import fit_closed_form
from logicnet.cyfa.curve import draw_energy
from logicnet.cyfa.graph_backbones import BackboneState
from logicnet.cyfa.head import Alignment, HeadFit, LinearHead, Norm, check_choice, clearly_better
from logicnet.cyfa.inputs import ArrayInput, as_matrix
from logicnet.cyfa.readers.schemas import FileSchema
from logicnet.cyfa.scaling import FeatureScaler
from logicnet.cyfa.settings import KIND, TORCH_BACKBONES, ClassifierName, CyfaSettings, HeadFitSettings
from logicnet.cyfa.targets import HeadTargets, as_labels, encode_labels, split_rows
from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.io.model_folder import save_model
from logicnet.tensors.plain import is_tensor

if TYPE_CHECKING:
    from torch import nn

    from logicnet.rules import Rules

METHODS = ("auto", "ridge", "lda", "cyfa")
GivenArrays = Mapping[str, ArrayInput] | None


class BackboneClassifier:
    """A frozen backbone and a linear head.

    Args:
        backbone: "auto" for the best of the usual ones on held-out rows, a name, a list of names to choose among, or
            a torch module.
        method: How the head is fitted: "ridge", "lda", "auto" (the better of those two), or "cyfa" (by gradient).
        alignment: The settings of `method="cyfa"`.
        rules: Rules to attach to the readout.
        seed: Of the random backbones, the principal components and the gradient method.
        progress: Whether the gradient method shows its progress.

    Attributes:
        classes_: The classes that have a training row. None where rules declare the outputs and labels are positions.
        backbone_: The name of the backbone that was chosen.
        selection_: How each backbone did on held-out rows.
        module_: The torch backbone, if there is one.
        fit_: The head, its held-out accuracy and its projection-energy curve.
        schema: How files became features, if `logicnet cyfa fit` made the model.
        scores_: What that command measured.
    """

    SAVED_AS: ClassVar[ClassifierName]
    AUTO: ClassVar[tuple[str, ...]] = ()  # in order: a later one is chosen only if it is clearly better
    BUILT_IN: ClassVar[tuple[str, ...]] = ()
    batch_size = 256

    classes_: np.ndarray | None
    backbone_: str
    state_: BackboneState
    selection_: list[dict[str, Any]]
    scores_: dict[str, Any]
    fit_: HeadFit

    def __init__(
        self,
        backbone: "str | Sequence[str] | nn.Module" = "auto",
        method: str = "auto",
        *,
        alignment: Alignment | None = None,
        rules: "Rules | None" = None,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        check_choice("method", method, METHODS)
        if alignment is not None and method != "cyfa":
            raise InputError(f'The alignment settings apply only to the method "cyfa", and the method is "{method}".')
        if rules is not None and method == "lda":
            raise InputError('The method "lda" cannot take rules.', hint='Use "auto", "ridge" or "cyfa".')
        self.backbone = backbone
        self.method = method
        self.alignment = alignment or Alignment()
        self.rules = rules
        self.seed = seed
        self.progress = progress
        self.module_: nn.Module | None = None
        self.scaler_: FeatureScaler | None = None
        self.columns_: list[str] | None = None
        self.schema: FileSchema | None = None
        self._returns_tensors = False
        self._edge_weights: bool | None = None
        candidates = self._candidates()
        if self.alignment.backbone_period and candidates not in (("gcn",), ("module",)):
            raise InputError('Backbone updates need a backbone with trainable weights: "gcn" or a torch module.')

    @property
    def head_(self) -> LinearHead:
        """The fitted head."""
        return self._fitted().head

    @property
    def method_(self) -> str:
        """How the head was fitted: "ridge", "lda" or "cyfa"."""
        return self._fitted().method

    def _fitted(self) -> HeadFit:
        if "fit_" not in vars(self):
            raise InputError(f"This {type(self).__name__} has not been fitted.", hint="Call fit first.")
        return self.fit_

    # Backbones. `data` is a matrix or a tensor of rows, or a `FeatureGraph`.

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

    def _norm(self) -> Norm:
        """How the closed forms normalise each row of features."""
        return "none"

    def _features(
        self, name: str, data: Any, rows: np.ndarray | None, state: BackboneState, fitting: bool = False
    ) -> np.ndarray:
        if name not in TORCH_BACKBONES:
            return self._built_in_features(name, data, rows, state, fitting)
        from logicnet.cyfa.modules import frozen_features

        assert self.module_ is not None
        features = frozen_features(self.module_, data, rows, self.batch_size)
        return np.asarray(as_matrix(features, "The backbone's output"))

    def _checked_scaler(self, x: ArrayInput) -> FeatureScaler:
        """The fitted scaler, if `x` has as many columns as it was fitted on."""
        self._fitted()
        assert self.scaler_ is not None
        self.scaler_.check(x)
        return self.scaler_

    # Fitting.

    def _start_fit(
        self,
        y: ArrayInput,
        size: int,
        train_idx: ArrayInput,
        val_idx: ArrayInput,
        given: GivenArrays,
        minus_one_is_unlabelled: bool = False,
    ) -> tuple[np.ndarray, HeadTargets]:
        """Drop any earlier fit, and give the rows to fit and validate on, with their labels."""
        vars(self).pop("fit_", None)
        self.schema = None
        labels = as_labels(y, size, columns=self.rules is not None)
        rows, train = split_rows(labels, train_idx, val_idx, minus_one_is_unlabelled)
        self._returns_tensors = is_tensor(y) or (isinstance(y, list | tuple) and is_tensor(y[0]))
        self._check_given(given)
        if self.rules is None:
            self.classes_, targets = encode_labels(labels[rows], train)
        else:
            from logicnet.cyfa.rule_head import encode_assignments

            self.classes_, targets = encode_assignments(self.rules, labels, rows, train, given)
        return rows, targets

    def _check_given(self, given: GivenArrays) -> None:
        if given and self.rules is None:
            raise InputError(
                "`given` feeds rules, and this classifier has none.", hint="Pass rules= when you build it."
            )

    def _fit(self, data: Any, rows: np.ndarray, targets: HeadTargets) -> Self:
        candidates = self._candidates()
        self.module_ = None
        if "module" in candidates:
            self.module_ = cast("nn.Module", self.backbone)
        elif "gcn" in candidates:
            from logicnet.cyfa.modules import random_gcn

            self.module_ = random_gcn(data.x.shape[1], self.seed)
        self.backbone_ = candidates[0]
        self.state_ = {}
        self.selection_ = []
        self.scores_ = {}
        if self.method != "cyfa":
            self.fit_ = self._choose_backbone(candidates, data, rows, targets)
            return self
        if len(candidates) > 1:
            # The closed form picks the backbone for the gradient method too, at a fraction of the cost.
            self._choose_backbone(candidates, data, rows, targets)
        self.fit_ = self._fit_by_gradient(data, rows, targets)
        return self

    def _choose_backbone(self, candidates: Sequence[str], data: Any, rows: np.ndarray, targets: HeadTargets) -> HeadFit:
        """Fit a closed form on each backbone, keep the best backbone, and give its fit."""
        best: HeadFit | None = None
        for name in candidates:
            state: BackboneState = {}
            features = self._features(name, data, rows, state, fitting=True)
            with blas_threads_for(features.size):
                fit = self._fit_closed_form(features, targets)
            del features  # or two backbones' features would be in memory at once
            loss = float(fit.losses.mean())
            self.selection_.append({"backbone": name, "method": fit.method, "loss": loss, "accuracy": fit.accuracy})
            if best is None or clearly_better(fit.losses, best.losses):
                best = fit
                self.backbone_ = name
                self.state_ = state
        if self.backbone_ not in TORCH_BACKBONES:
            self.module_ = None
        assert best is not None
        return best

    def _fit_closed_form(self, features: np.ndarray, targets: HeadTargets) -> HeadFit:
        if self.rules is not None:
            from logicnet.cyfa.rule_head import RuleHeadTargets, fit_rule_head

            assert isinstance(targets, RuleHeadTargets)
            return fit_rule_head(features, targets, self._norm())
        if self.method in ("ridge", "lda"):
            return fit_closed_form(features, targets, self._norm(), (self.method,))
        return fit_closed_form(features, targets, self._norm(), ("ridge", "lda"))

    def _fit_by_gradient(self, data: Any, rows: np.ndarray, targets: HeadTargets) -> HeadFit:
        import torch

        from logicnet.cyfa.alignment import AlignmentTrainer
        from logicnet.cyfa.modules import embed
        from logicnet.training.loop import seeded

        features = self._features(self.backbone_, data, rows, self.state_, fitting=True)
        with seeded(self.seed), torch.inference_mode(False):
            if not self.alignment.backbone_period:
                return AlignmentTrainer(features, targets, self.alignment).run(self.progress)
            if self.module_ is None or not list(self.module_.parameters()):
                raise InputError("Backbone updates need a backbone with weights, and this one has none.")
            backbone = copy.deepcopy(self.module_)  # the caller's module stays as it is
            self.module_ = backbone

            def embed_again(some: np.ndarray) -> torch.Tensor:
                return embed(backbone, data, rows[some], self.batch_size)

            return AlignmentTrainer(features, targets, self.alignment, backbone, embed_again).run(self.progress)

    # Predicting.

    def _answers(self, data: Any, given: GivenArrays) -> tuple[Any, Any]:
        """Labels and probabilities: tensors if the labels came as tensors, and arrays otherwise."""
        self._check_given(given)
        logits = self.head_.logits(self._features(self.backbone_, data, None, self.state_))
        if self.rules is None:
            labels = logits.argmax(1)
            probabilities = softmax(logits, axis=1)
        else:
            from logicnet.cyfa.rule_head import decide

            labels, probabilities = decide(self.rules, logits, given)
        if self.classes_ is not None:
            labels = self.classes_[labels]
        if self._returns_tensors:
            import torch

            return torch.from_numpy(labels), torch.from_numpy(probabilities)
        return labels, probabilities

    def plot_energy(self, path: PathLike) -> None:
        """Draw the projection-energy curve.

        Args:
            path: The picture to write. Its name ends in .png, .svg or .pdf.
        """
        draw_energy(self._fitted(), path)

    # Saving.

    def save(self, path: PathLike) -> None:
        """Write a model folder, which `logicnet.cyfa.load` reads.

        Args:
            path: A new or empty folder, or an earlier model, which is replaced.
        """
        save_model(path, KIND, msgspec.to_builtins(self._settings(), enc_hook=np.generic.item), self._arrays())

    def _settings(self) -> CyfaSettings:
        fit = self._fitted()
        classes = None
        if self.classes_ is not None:
            classes = (self.classes_.dtype.str, self.classes_.tolist())
        return CyfaSettings(
            classifier=self.SAVED_AS,
            batch_size=self.batch_size,
            backbone=self.backbone_,
            method=self.method,
            alignment=self.alignment if self.method == "cyfa" else None,
            rules=None if self.rules is None else str(self.rules),
            rule_options={} if self.rules is None else self.rules.options,
            seed=int(self.seed),
            classes=classes,
            tensors=self._returns_tensors,
            norm=fit.head.norm,
            bag=None if self.scaler_ is None else self.scaler_.bag,
            edge_weights=self._edge_weights,
            fit=HeadFitSettings(
                method=fit.method,
                accuracy=None if math.isnan(fit.accuracy) else fit.accuracy,
                energy=fit.energy,
                energy_at=fit.energy_at,
                kept_at=fit.kept_at,
                aligned_steps=fit.aligned_steps,
            ),
            selection=self.selection_,
            scores=self.scores_,
            schema={} if self.schema is None else msgspec.to_builtins(self.schema),
            columns=self.columns_,
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        groups: dict[str, Mapping[str, Any]] = {"head": vars(self.head_), "state": self.state_}
        if self.scaler_ is not None:
            groups["scaler"] = vars(self.scaler_)
        if self.module_ is not None:
            from logicnet.cyfa.modules import weights_of

            groups["module"] = weights_of(self.module_)
        arrays = {}
        for group, members in groups.items():
            for name, value in members.items():
                if isinstance(value, np.ndarray):
                    arrays[f"{group}.{name}"] = value
        return arrays

    @classmethod
    def restore(
        cls,
        settings: CyfaSettings,
        arrays: Mapping[str, np.ndarray],
        rules: "Rules | None",
        backbone: "nn.Module | None",
    ) -> Self:
        """The classifier that `save` described. `logicnet.cyfa.load` calls this with a checked folder's contents."""

        def group(name: str) -> dict[str, np.ndarray]:
            prefix = f"{name}."
            return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}

        model = cls(
            settings.backbone if backbone is None else backbone,
            settings.method,
            alignment=settings.alignment,
            rules=rules,
            seed=settings.seed,
        )
        if settings.bag is not None:
            model.scaler_ = FeatureScaler(settings.bag, **group("scaler"))
        if settings.backbone in TORCH_BACKBONES:
            from logicnet.cyfa.modules import load_weights, random_gcn

            if backbone is None:
                model.module_ = random_gcn(len(arrays["scaler.scale"]), model.seed)
            else:
                model.module_ = copy.deepcopy(backbone)
            load_weights(model.module_, group("module"))
        model.classes_ = None
        if settings.classes is not None:
            dtype, values = settings.classes
            model.classes_ = np.array(values, dtype)
        model.batch_size = settings.batch_size
        model.backbone_ = settings.backbone
        model.state_ = group("state")
        model.selection_ = settings.selection
        model.scores_ = settings.scores
        model.schema = settings.file_schema()
        model.columns_ = settings.columns
        model._returns_tensors = settings.tensors
        model._edge_weights = settings.edge_weights
        fit = settings.fit
        model.fit_ = HeadFit(
            head=LinearHead(settings.norm, **group("head")),
            method=fit.method,
            losses=np.zeros(0),
            accuracy=math.nan if fit.accuracy is None else fit.accuracy,
            energy=fit.energy,
            energy_at=fit.energy_at,
            kept_at=fit.kept_at,
            aligned_steps=fit.aligned_steps,
        )
        return model
