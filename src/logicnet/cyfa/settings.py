"""What a saved classifier's folder holds. A folder that passes these checks may be taken on trust."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from logicnet.cyfa.head import Alignment, Norm
from logicnet.cyfa.readers.schemas import FileSchema
from logicnet.io.model_folder import SavedModel

KIND = "cyfa"
TORCH_BACKBONES = ("gcn", "module")
MAX_LABEL_BYTES = 1 << 16

ClassifierName = Literal["FrozenClassifier", "NodeClassifier", "GraphClassifier"]
ClassLabels = Annotated[list[str | bool | int | float], Meta(min_length=1)]

# The axes of each array of floats. Those of a torch module are checked when it loads them.
_AXES = {
    "head.centre": ("features",),
    "head.calibration": ("features", "calibrated"),
    "head.readout": ("calibrated", "logits"),
    "head.bias": ("logits",),
    "scaler.mean": ("inputs",),
    "scaler.scale": ("inputs",),
    "scaler.basis": ("inputs", "components"),
    "state.weights0": ("first layer", "hidden"),
    "state.weights1": ("hidden", "hidden"),
    "state.weights2": ("hidden", "hidden"),
    "state.bias0": ("hidden",),
    "state.bias1": ("hidden",),
    "state.bias2": ("hidden",),
    "state.role_weights": ("sizes", "features"),
    "state.role_bias": ("features",),
}
_INDEX_DTYPES = {
    "state.countable": np.int64,
    "state.node_types": np.int64,
    "state.edge_types": np.int64,
    "state.colours": np.uint64,
    "state.position_salt": np.uint64,
    "state.position_edges": np.uint64,
    "state.extent": np.int64,
}
_HEAD_ARRAYS = ("centre", "calibration", "readout", "bias")
_INPUT_COLUMN_INDICES = ("state.countable", "state.node_types")


class HeadFitSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of `HeadFit` that are not arrays. `accuracy` is None where no row was held out."""

    method: str
    accuracy: float | None = None
    energy: list[float]
    energy_at: list[float]
    kept_at: float
    aligned_steps: list[int] = []
    periods: list[int] = []


class CyfaSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The configuration in a saved classifier's manifest.

    Attributes:
        text_encoder: What rebuilds the backbone "text", as JSON.
        classes: The NumPy type of the classes, and their values. None where rules declare the outputs.
        tensors: Whether predictions are tensors.
        bag: `FeatureScaler.bag`, or None if there is no scaler.
        edge_weights: Whether the model was fitted on weighted edges. None where that is unknown or cannot matter.
        rounds: The heads of stacking that follow the first.
        input_width: The columns of x, where it was a matrix that a backbone read.
        schema: The `FileSchema` as JSON. It is empty for a model that was fitted in Python.
    """

    classifier: ClassifierName
    batch_size: Annotated[int, Meta(ge=1)] = 256
    backbone: str
    text_encoder: dict[str, Any] | None = None
    method: str
    alignment: Alignment | None
    rules: Annotated[str, Meta(min_length=1)] | None
    rule_options: dict[str, Any] = {}
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    classes: tuple[str, ClassLabels] | None
    tensors: bool
    norm: Norm
    bag: bool | None
    edge_weights: bool | None = None
    rounds: Annotated[int, Meta(ge=0, le=10_000)] = 0
    fit: HeadFitSettings
    selection: list[dict[str, Any]]
    scores: dict[str, Any] = {}
    schema: dict[str, Any]
    columns: list[str] | None = None
    input_width: int | None = None

    def __post_init__(self) -> None:
        if self.bag is None and self.backbone not in ("module", "text"):
            raise ValueError("the scaling of the features is missing")
        if self.classes is not None:
            dtype = np.dtype(self.classes[0])
            if dtype.itemsize > MAX_LABEL_BYTES:
                raise ValueError("the type of the classes is too wide")
            if self.tensors and dtype.kind not in "biuf":
                raise ValueError("the classes cannot be tensors")

    def file_schema(self) -> FileSchema | None:
        """How files become features, or None for a model that was fitted in Python."""
        if not self.schema:
            return None
        return msgspec.convert(self.schema, FileSchema)


def checked_settings(saved: SavedModel) -> CyfaSettings:
    """A folder's settings, after checking that its arrays fit them and one another. Call it inside `open_model`."""
    settings = saved.settings(CyfaSettings)
    for name in _backbone_arrays(settings):
        if name not in saved.arrays:
            raise ValueError(f'the array "{name}" is missing')
    _check_indices(saved.arrays)
    _check_axes(settings, saved.arrays)
    return settings


def _backbone_arrays(settings: CyfaSettings) -> list[str]:
    """The arrays that a built-in backbone reads."""
    if settings.classifier == "NodeClassifier":
        return [name for name in (*_AXES, *_INDEX_DTYPES) if name.startswith(f"state.{settings.backbone}_")]
    if settings.classifier != "GraphClassifier" or settings.backbone in TORCH_BACKBONES:
        return []
    names = ["state.countable"]
    if "wl" in settings.backbone:
        names += ["state.node_types", "state.edge_types", "state.colours"]
    if "sum" in settings.backbone:
        names += [name for name in _AXES if name.startswith(("state.weights", "state.bias"))]
    return names


def _misfit(name: str) -> ValueError:
    return ValueError(f'the array "{name}" does not fit the others')


def _check_indices(arrays: Mapping[str, np.ndarray]) -> None:
    for name, dtype in _INDEX_DTYPES.items():
        if name not in arrays:
            continue
        indices = arrays[name]
        if indices.ndim != 1 or indices.dtype != dtype or (indices < 0).any():
            raise _misfit(name)
        if name in _INPUT_COLUMN_INDICES and (indices >= len(arrays["scaler.scale"])).any():
            raise _misfit(name)


def _check_axes(settings: CyfaSettings, arrays: Mapping[str, np.ndarray]) -> None:
    sizes: dict[str, int] = {}
    if settings.classes is not None and settings.rules is None:
        sizes["logits"] = len(settings.classes[1])
    all_axes = dict(_AXES)
    for number in range(settings.rounds):
        for array_name in _HEAD_ARRAYS:
            head_axes = _AXES[f"head.{array_name}"]
            all_axes[f"round{number}.{array_name}"] = tuple(axis.replace("features", "stacked") for axis in head_axes)
    for name, axes in all_axes.items():
        if name not in arrays:
            continue
        array = arrays[name]
        if array.ndim != len(axes) or array.dtype not in (np.float32, np.float64):
            raise _misfit(name)
        for axis, size in zip(axes, array.shape, strict=True):
            if sizes.setdefault(axis, size) != size:
                raise _misfit(name)
    # The first layer reads the scaled features and a column of ones.
    scaled_width = sizes.get("components", sizes.get("inputs", 0))
    if "first layer" in sizes and sizes["first layer"] != scaled_width + 1:
        raise _misfit("state.weights0")
