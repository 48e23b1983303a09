"""What the three classifiers share: choosing a backbone, fitting its head, predicting, saving and loading."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from logicnet.cyfa.closed_form import fit_closed_form
from logicnet.cyfa.curve import draw_energy
from logicnet.cyfa.graph import Graph
from logicnet.cyfa.head import Alignment, Fit, Head, check_choice, clearly_better, one_thread_if
from logicnet.cyfa.inputs import as_matrix, is_tensor
from logicnet.cyfa.scaling import Scaler
from logicnet.cyfa.targets import Targets, as_labels, encode, split_rows
from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.io.model_folder import open_model, save_model

if TYPE_CHECKING:
    from torch import nn

    from logicnet.rules import Rules

KIND = "cyfa"
METHODS = ("auto", "ridge", "lda", "cyfa")
Given = Mapping[str, Any] | None


def _torch_part(name: str) -> Any:
    """A module that needs torch. The default path never loads it, which saves over a second of each command."""
    return import_module(f"logicnet.cyfa.{name}")


class Classifier:
    """A frozen backbone and a linear head.

    `backbone` is "auto" (the best of the usual ones on held-out rows), a name, a list of names to choose
    among, or a torch module. `method` fits the head: "ridge", "lda", "auto" (the better of those two), or "cyfa",
    which trains by gradient as `alignment` says. `rules` attaches a `Rules` object to the readout.

    After `fit`: `classes_`, `backbone_` and `method_` (what was chosen), `selection_` (how each backbone did on
    held-out rows), `head_`, `module_` (the torch backbone, if any), and `fit_.energy` (the projection-energy curve).
    """

    AUTO: ClassVar[tuple[str, ...]] = ()  # in order: a later one is chosen only if it is clearly better
    BUILT_IN: ClassVar[tuple[str, ...]] = ()
    batch_size = 256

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
            raise InputError('The method "lda" cannot take rules. Use "auto", "ridge" or "cyfa".')
        self.backbone, self.method, self.alignment = backbone, method, alignment or Alignment()
        self.rules, self.seed, self.progress = rules, seed, progress
        self.module_: nn.Module | None = None
        self.scaler_: Scaler | None = None
        self.columns_: list[str] | None = None
        self.schema: dict[str, Any] = {}  # saved with the model: how files' columns became features
        if self.alignment.backbone_period and self._candidates() not in (("gcn",), ("module",)):
            raise InputError('Backbone updates need a backbone with trainable weights: "gcn" or a torch module.')
        self._candidates()

    def _candidates(self) -> tuple[str, ...]:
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

    def _built_in(self, name: str, data: Any, rows: np.ndarray | None, state: dict, fitting: bool) -> np.ndarray:
        """A new float32 array of the features of `rows`, or of all rows. While `fitting`, this may fill in `state`."""
        raise NotImplementedError

    def _norm(self, name: str) -> str:
        """How the closed forms normalise this backbone's rows."""
        return "none"

    def _features(
        self, name: str, data: Any, rows: np.ndarray | None, state: dict, fitting: bool = False
    ) -> np.ndarray:
        if name not in ("gcn", "module"):
            return self._built_in(name, data, rows, state, fitting)
        features = _torch_part("modules").frozen_features(self.module_, data, rows, self.batch_size)
        return np.asarray(as_matrix(features, "The backbone's output"))

    def _targets(
        self, y: Any, size: int, train_idx: Any, val_idx: Any, given: Given, unlabelled: bool = False
    ) -> tuple[np.ndarray, Targets]:
        """The rows to fit and judge on, and their labels. This starts a fit, so an earlier one is dropped."""
        vars(self).pop("fit_", None)
        self.schema = {}
        labels = as_labels(y, size, columns=self.rules is not None)
        rows, train = split_rows(labels, train_idx, val_idx, unlabelled)
        self._tensors = is_tensor(y) or (isinstance(y, list | tuple) and is_tensor(y[0]))
        self._check_given(given)
        if self.rules is None:
            self.classes_, targets = encode(labels[rows], train)
        else:
            self.classes_, targets = _torch_part("rule_head").encode(self.rules, labels, rows, train, given)
        return rows, targets

    def _check_given(self, given: Given) -> None:
        if given and self.rules is None:
            raise InputError("`given` feeds rules, and this classifier has none. Pass rules= when you build it.")

    def _fit(self, data: Any, rows: np.ndarray, targets: Targets) -> Self:
        candidates = self._candidates()
        self.module_ = self.backbone if "module" in candidates else None  # type: ignore[assignment]
        if "gcn" in candidates:
            self.module_ = _torch_part("modules").random_gcn(data.x.shape[1], self.seed)
        best: Fit | None = None
        self.backbone_, self.state_ = candidates[0], dict[str, np.ndarray]()
        self.selection_: list[dict[str, Any]] = []
        self.scores_: dict[str, Any] = {}  # saved with the model: what `logicnet cyfa fit` measured
        # The closed form picks the backbone for the gradient method too, at a fraction of the cost.
        for name in candidates if self.method != "cyfa" or len(candidates) > 1 else ():
            state: dict[str, np.ndarray] = {}
            features = self._features(name, data, rows, state, fitting=True)
            with one_thread_if(features.size < 2**22):
                fit = self._closed_form(features, targets, self._norm(name))
            del features  # or two backbones' features would be in memory at once
            loss = float(fit.losses.mean())
            self.selection_.append({"backbone": name, "method": fit.method, "loss": loss, "accuracy": fit.accuracy})
            if best is None or clearly_better(fit.losses, best.losses):
                best, self.backbone_, self.state_ = fit, name, state
        if self.backbone_ not in ("gcn", "module"):
            self.module_ = None
        self.fit_ = self._align(data, rows, targets) if best is None or self.method == "cyfa" else best
        return self

    def _closed_form(self, features: np.ndarray, targets: Targets, norm: str) -> Fit:
        if self.rules is not None:
            return _torch_part("rule_head").fit_ruled(features, targets, norm)
        methods = (self.method,) if self.method in ("ridge", "lda") else ("ridge", "lda")
        return fit_closed_form(features, targets, norm, methods)

    def _align(self, data: Any, rows: np.ndarray, targets: Targets) -> Fit:
        import torch

        from logicnet.cyfa.alignment import Trainer
        from logicnet.training.loop import seeded

        features = self._features(self.backbone_, data, rows, self.state_, fitting=True)
        backbone = embed = None
        with seeded(self.seed), torch.inference_mode(False):
            if self.alignment.backbone_period:
                backbone = self.module_ = copy.deepcopy(self.module_)  # the caller's module stays as it is
                if backbone is None or not list(backbone.parameters()):
                    raise InputError("Backbone updates need a backbone with weights, and this one has none.")
                embed = partial(_embed_rows, backbone, data, rows, self.batch_size)
            return Trainer(features, targets, self.alignment, backbone, embed).run(self.progress)

    @property
    def head_(self) -> Head:
        return self._fitted().head

    @property
    def method_(self) -> str:
        return self._fitted().method

    def _fitted(self) -> Fit:
        if "fit_" not in vars(self):
            raise InputError(f"This {type(self).__name__} has not been fitted. Call fit first.")
        return self.fit_

    def _answers(self, data: Any, given: Given) -> tuple[Any, Any]:
        """Labels and probabilities: tensors if the labels came as tensors, and arrays otherwise."""
        self._check_given(given)
        logits = self.head_.logits(self._features(self.backbone_, data, None, self.state_))
        if self.rules is None:
            codes, probabilities = logits.argmax(1), softmax(logits, axis=1)
        else:
            codes, probabilities = _torch_part("rule_head").decide(self.rules, logits, given)
        answers = (codes if self.classes_ is None else self.classes_[codes]), probabilities
        return tuple(map(import_module("torch").from_numpy, answers)) if self._tensors else answers

    def _graph(self, x: Any, edges: np.ndarray, **rest: Any) -> Graph:
        self._fitted()
        assert self.scaler_ is not None
        self.scaler_.check(x)
        return Graph(x, edges, self.scaler_, **rest)

    def plot_energy(self, path: PathLike) -> None:
        """Draw the projection-energy curve as a .png, .svg or .pdf."""
        draw_energy(self._fitted(), path)

    def save(self, path: PathLike) -> None:
        """Write a model folder, which `logicnet.cyfa.load` reads."""
        fit = self._fitted()
        groups = {"head": vars(fit.head), "state": self.state_, "scaler": vars(self.scaler_) if self.scaler_ else {}}
        if self.module_ is not None:
            groups["module"] = _torch_part("modules").weights_of(self.module_)
        arrays = {f"{g}.{k}": v for g, group in groups.items() for k, v in group.items() if isinstance(v, np.ndarray)}
        config = {
            "classifier": next(kind.__name__ for kind in Classifier.__subclasses__() if isinstance(self, kind)),
            "batch_size": self.batch_size,
            "backbone": self.backbone_,
            "method": self.method,
            "alignment": asdict(self.alignment) if self.method == "cyfa" else None,
            "rules": None if self.rules is None else str(self.rules),
            "seed": int(self.seed),
            "classes": None if self.classes_ is None else [self.classes_.dtype.str, self.classes_.tolist()],
            "tensors": self._tensors,
            "norm": fit.head.norm,
            "bag": self.scaler_ and self.scaler_.bag,
            "fit": {
                name: value for name, value in vars(fit).items() if name not in ("head", "losses") and value == value
            },
            "selection": self.selection_,
            "scores": self.scores_,
            "schema": self.schema,
            "columns": self.columns_,
        }
        save_model(path, KIND, config, arrays)


def _embed_rows(module: "nn.Module", data: Any, rows: np.ndarray, batch_size: int, some: np.ndarray) -> Any:
    return _torch_part("modules").embed(module, data, rows[some], batch_size)


def load(path: PathLike, backbone: "nn.Module | None" = None) -> Any:
    """Read a saved classifier.

    A folder holds no code, so a model fitted on your own module needs one of the same build as `backbone`. The saved
    weights go into a copy of it.
    """
    with open_model(path, KIND) as saved:
        config = saved.config

        def group(name: str) -> dict[str, Any]:
            return {k.partition(".")[2]: v for k, v in saved.arrays.items() if k.startswith(f"{name}.")}

        name = config["backbone"]
        if (name == "module") != (backbone is not None):
            need = "was fitted on a torch module: pass one like it" if backbone is None else "takes no module"
            raise InputError(f"{path}: the model {need} as backbone= to logicnet.cyfa.load.")
        model = {kind.__name__: kind for kind in Classifier.__subclasses__()}[config["classifier"]](
            name if backbone is None else backbone,
            config["method"],
            alignment=config["alignment"] and Alignment(**config["alignment"]),
            rules=config["rules"] and import_module("logicnet").Rules(config["rules"]),
            seed=config["seed"],
        )
        model.batch_size = max(int(config.get("batch_size", model.batch_size)), 1)
        if config["bag"] is not None:
            model.scaler_ = Scaler(config["bag"], **group("scaler"))
        if name in ("gcn", "module"):
            modules = _torch_part("modules")
            model.module_ = copy.deepcopy(backbone)
            if name == "gcn":
                model.module_ = modules.random_gcn(len(saved.arrays["scaler.scale"]), model.seed)
            modules.load_weights(model.module_, group("module"))
        model.backbone_, model.state_, model.selection_ = name, group("state"), config["selection"]
        model.classes_ = config["classes"] and np.array(config["classes"][1], config["classes"][0])
        model._tensors, model.schema, model.scores_ = config["tensors"], config["schema"], config.get("scores", {})
        model.columns_ = config.get("columns") and list(map(str, config["columns"]))
        model.fit_ = Fit(
            Head(config["norm"], **group("head")), losses=np.zeros(0), **{"accuracy": np.nan, **config["fit"]}
        )
        return model
