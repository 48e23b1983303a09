"""What a fit leaves behind, and how that goes to and from a model folder."""

import copy
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import msgspec
import numpy as np

from logicnet.cyfa.graph_backbones import BackboneState
from logicnet.cyfa.head import Alignment, HeadFit, LinearHead
from logicnet.cyfa.readers.schemas import FileSchema
from logicnet.cyfa.scaling import FeatureScaler
from logicnet.cyfa.settings import KIND, ClassifierName, CyfaSettings, HeadFitSettings, checked_settings
from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.io.model_folder import SavedModel, open_model, save_model

if TYPE_CHECKING:
    from torch import nn

    from logicnet.rules import Rules

# The backbones whose code a folder cannot hold, and what to call them.
CALLERS_OWN = {"module": "a torch module", "function": "a function"}


class FittedModel:
    """The options and the fitted attributes that a folder holds."""

    SAVED_AS: ClassVar[ClassifierName]
    NOT_FITTED: ClassVar[type[InputError]] = InputError

    backbone: Any
    method: str
    alignment: Alignment | None
    rules: "Rules | None"
    seed: int
    batch_size = 256

    seed_: int
    classes_: np.ndarray | None
    backbone_: str
    fit_: HeadFit

    def _forget(self) -> None:
        vars(self).pop("fit_", None)
        self.module_: nn.Module | None = None
        self.scaler_: FeatureScaler | None = None
        self.state_: BackboneState = {}
        self.rounds_: list[LinearHead] = []
        self.columns_: list[str] | None = None
        self.schema_: FileSchema | None = None
        self.selection_: list[dict[str, Any]] = []
        self.scores_: dict[str, Any] = {}
        self._returns_tensors = False
        self._edge_weights: bool | None = None
        self._input_width: int | None = None

    def _fitted(self) -> HeadFit:
        if "fit_" not in vars(self):
            raise self.NOT_FITTED(f"This {self.SAVED_AS} has not been fitted.", hint="Call fit first.")
        return self.fit_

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
        text_encoder = None
        if self.backbone_ == "text":
            assert self.module_ is not None
            text_encoder = msgspec.to_builtins(self.module_.settings)
        return CyfaSettings(
            classifier=self.SAVED_AS,
            batch_size=self.batch_size,
            backbone=self.backbone_,
            text_encoder=text_encoder,
            method=self.method,
            alignment=self.alignment,
            rules=None if self.rules is None else str(self.rules),
            rule_options={} if self.rules is None else self.rules.options,
            seed=self.seed_,
            classes=classes,
            tensors=self._returns_tensors,
            norm=fit.head.norm,
            bag=None if self.scaler_ is None else self.scaler_.bag,
            edge_weights=self._edge_weights,
            rounds=len(self.rounds_),
            fit=HeadFitSettings(
                method=fit.method,
                accuracy=None if math.isnan(fit.accuracy) else fit.accuracy,
                energy=fit.energy,
                energy_at=fit.energy_at,
                kept_at=fit.kept_at,
                aligned_steps=fit.aligned_steps,
                periods=fit.periods,
            ),
            selection=self.selection_,
            scores=self.scores_,
            schema={} if self.schema_ is None else msgspec.to_builtins(self.schema_),
            columns=self.columns_,
            input_width=self._input_width,
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        groups: dict[str, Mapping[str, Any]] = {"head": vars(self.fit_.head), "state": self.state_}
        for number, head in enumerate(self.rounds_):
            groups[f"round{number}"] = vars(head)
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

    def _restore(self, saved: SavedModel, settings: CyfaSettings, backbone: Any) -> Self:
        """Take on the contents of a checked folder."""
        self._forget()
        self.backbone = settings.backbone if backbone is None else backbone
        self.method = settings.method
        self.alignment = settings.alignment
        self.rules = _rules(saved, settings)
        self.seed = settings.seed
        self.batch_size = settings.batch_size
        self.seed_ = settings.seed
        self.module_ = _module(saved, settings, backbone)
        if settings.backbone == "text":
            self.backbone = self.module_
        if settings.bag is not None:
            self.scaler_ = FeatureScaler(settings.bag, **_group(saved, "scaler"))
        self.classes_ = None
        if settings.classes is not None:
            dtype, values = settings.classes
            self.classes_ = np.array(values, dtype)
        self.backbone_ = settings.backbone
        self.state_ = _group(saved, "state")
        self.rounds_ = [LinearHead("none", **_group(saved, f"round{number}")) for number in range(settings.rounds)]
        self.selection_ = settings.selection
        self.scores_ = settings.scores
        self.schema_ = settings.file_schema()
        self.columns_ = settings.columns
        self._returns_tensors = settings.tensors
        self._edge_weights = settings.edge_weights
        self._input_width = settings.input_width
        fit = settings.fit
        self.fit_ = HeadFit(
            head=LinearHead(settings.norm, **_group(saved, "head")),
            method=fit.method,
            losses=np.zeros(0),
            accuracy=math.nan if fit.accuracy is None else fit.accuracy,
            energy=fit.energy,
            energy_at=fit.energy_at,
            kept_at=fit.kept_at,
            aligned_steps=fit.aligned_steps,
            periods=fit.periods,
        )
        return self


Model = TypeVar("Model", bound=FittedModel)


def load_model(path: PathLike, kinds: tuple[type[Model], ...], backbone: Any = None) -> Model:
    """Read a folder into whichever of `kinds` saved it. `logicnet.cyfa.load` describes the other arguments."""
    with open_model(path, KIND) as saved:
        settings = checked_settings(saved)
        if settings.backbone in CALLERS_OWN and not callable(backbone):
            raise InputError(
                f"{path}: the model was fitted on {CALLERS_OWN[settings.backbone]}: pass one like it as backbone= "
                "to logicnet.cyfa.load."
            )
        if settings.backbone not in CALLERS_OWN and backbone is not None:
            raise InputError(f"{path}: the model takes no module as backbone= to logicnet.cyfa.load.")
        by_name = {kind.SAVED_AS: kind for kind in kinds}
        return by_name[settings.classifier]()._restore(saved, settings, backbone)


def _group(saved: SavedModel, name: str) -> dict[str, np.ndarray]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): array for key, array in saved.arrays.items() if key.startswith(prefix)}


def _rules(saved: SavedModel, settings: CyfaSettings) -> "Rules | None":
    if settings.rules is None:
        return None
    from logicnet.language.migration import migrate_rules
    from logicnet.rule_text import SavedText
    from logicnet.rules import Rules

    text = migrate_rules(settings.rules) if saved.version == 1 else settings.rules
    return Rules(SavedText(text), **settings.rule_options)


def _module(saved: SavedModel, settings: CyfaSettings, backbone: Any) -> "nn.Module | None":
    """The torch backbone with its saved weights, if there is one."""
    if settings.backbone not in ("gcn", "module", "text"):
        return None
    from logicnet.cyfa.modules import load_weights, random_gcn

    module: nn.Module
    if settings.backbone == "gcn":
        module = random_gcn(len(saved.arrays["scaler.scale"]), settings.seed)
    elif settings.backbone == "module":
        module = copy.deepcopy(backbone)
    else:
        from logicnet.cyfa.text import restore_encoder

        with saved.size_limit():
            module = restore_encoder(settings.text_encoder, saved.arrays)
    load_weights(module, _group(saved, "module"))
    return module
