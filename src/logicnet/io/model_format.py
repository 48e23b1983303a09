"""What the configuration of each kind of saved model holds. Loaders may take a folder that fits this on trust.

A form is a type, a value, a test, a tuple of alternatives, `[form]` for a list, `{str: form}` for any keys, or a dict
of keys, where one that ends in "?" may be absent. Keys that are not named here, such as what `fit` reported, are free.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np


def _number(low: float = -math.inf, high: float = math.inf) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and low <= value <= high and abs(value) < 1e308


def _whole(low: int, high: int = 2**31) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and low <= value <= high


def _names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value) and len(set(value)) == len(value)


def _classes(value: Any) -> bool:
    """A NumPy type that is no wider than its values could need, and the values."""
    kind, values = value
    return np.dtype(kind).itemsize <= 1 << 16 and all(isinstance(one, str | int | float) for one in [*values] or [None])


_NUMBER, _POSITIVE, _SIZE = _number(), _number(1e-300), _whole(1)
_ENCODER = (
    {"kind": "table", "learned": _names, "fixed": _names, "width": _SIZE, "spelling": bool},
    {"kind": "pretrained", "model": dict, "tokenizer": str, "window": _SIZE},
)
_FEATURE = {
    "name": str,
    "centre": _NUMBER,
    "scale": _POSITIVE,
    "gaps": bool,
    "sparse": bool,
    "day_first?": (bool, None),
}
_TABLE_NETWORK = {
    "kind": "table",
    "features": {"numbers": [_FEATURE], "categories": {str: _names}, "texts": _names},
    "towers": [({"kind": "bag", "grams": _names, "width": _SIZE}, {"kind": "reader", "encoder": _ENCODER})],
    "hidden": _SIZE,
    "dropout": [_number(0, 0.999)],
    "peers": _whole(0),
    "given": [str],
    "scaling?": {"centre": [_NUMBER], "spread": [_POSITIVE]},
}
_GRAPH_FILES = (
    lambda schema: isinstance(schema, dict) and not schema,  # fitted from Python
    {"format": "npz"},
    {"format": "tu", "types": [lambda types: types and all(map(_whole(-(2**53), 2**53), types))], "attributes": int},
    {
        "format": "tables",
        "id": str,
        "labels": lambda names: names and _names(names),
        "numbers": {str: _NUMBER},
        "dates?": {str: (bool, None)},
        "categories": {str: _names},
    },
)
FORMS: dict[str, Any] = {
    "rules": {
        "method": str,
        "strength": _number(0),
        "relaxed": bool,
        "summary": dict,
        "network": (_TABLE_NETWORK, {"kind": "tagger", "encoder": _ENCODER, "given": [str], "scheme": (str, None)}),
    },
    "stl": {
        "classes": lambda names: names and _names(names),
        "min_length": _whole(0),
        "variables": [str],
        "pipeline": {
            "inputs": lambda names: names and _names(names),
            "rate": (_POSITIVE, None),
            "window": (_SIZE, None),
            "hop": (_SIZE, None),
            "features": (
                {"rate": _POSITIVE, "kind": str, "bands": _whole(1, 2**16), "frames": _SIZE, "wavelet": str},
                None,
            ),
        },
    },
    "kbqa": {
        "options": dict,
        "shape": {"moves": _SIZE, "hops": _SIZE, "width": _SIZE, "through_topic": bool, "topic_answers": bool},
        "cutoff": _number(0, 1),
        "wording": {"words": [str], "most": _whole(0)},
        "encoder": _ENCODER,
        "summary": dict,
    },
    "cyfa": {
        "classifier": str,
        "backbone": str,
        "rules": (lambda text: isinstance(text, str) and text, None),
        "tensors": bool,
        "seed": _whole(0, 2**63),
        "classes": (_classes, None),
        "norm": str,
        "bag": (bool, None),
        "schema": _GRAPH_FILES,
    },
}


# The axes of a CyFA model's arrays. Those of a PyTorch network are checked when it loads them.
_AXES = {
    "head.centre": "d", "head.calibration": "dk", "head.readout": "kw", "head.bias": "w",
    "scaler.mean": "x", "scaler.scale": "x", "scaler.basis": "xs",
    "state.weights0": "ih", "state.weights1": "hh", "state.weights2": "hh",
    "state.bias0": "h", "state.bias1": "h", "state.bias2": "h",
}  # fmt: skip
_INDICES = {
    "state.countable": "int64",
    "state.node_types": "int64",
    "state.edge_types": "int64",
    "state.colours": "uint64",
}


def _parts(value: Any, form: list | dict, place: str) -> Iterable[tuple[Any, Any, str]]:
    """Each item of a list or a dict, with its form and its place."""
    if isinstance(form, list):
        return ((item, form[0], f"{place}[{i}]") for i, item in enumerate(value))
    if str in form:
        return ((item, form[str], f"{place}.{key}") for key, item in value.items())
    keys = {key.rstrip("?"): one for key, one in form.items() if key[-1] != "?" or key[:-1] in value}
    return ((value.get(key, ...), one, f"{place}.{key}") for key, one in keys.items())


def misfit(value: Any, form: Any, place: str = "config") -> str | None:
    """The place of the first part of `value` that does not fit `form`, or None if all do."""
    if isinstance(form, tuple):
        found = [misfit(value, one, place) for one in form]
        # The alternative that was meant fails on a part other than its tag.
        tags = (place, f"{place}.kind", f"{place}.format")
        return None if None in found else next((at for at in found if at not in tags), place)
    if isinstance(form, list | dict):
        if not isinstance(value, list if isinstance(form, list) else dict):
            return place
        return next(filter(None, (misfit(*part) for part in _parts(value, form, place))), None)
    try:
        fits = isinstance(value, form) if isinstance(form, type) else form(value) if callable(form) else value == form
    except (TypeError, ValueError):
        fits = False
    return None if fits else place


def check_model(kind: str, config: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Raise a `ValueError` that names what is amiss."""
    if place := misfit(config, FORMS.get(kind, dict)):
        raise ValueError(f"{place} is missing or has a wrong value")
    for name, array in arrays.items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise ValueError(f'the array "{name}" holds NaN')
    if kind == "cyfa":
        _check_cyfa(config, arrays)
    network = config["network"] if kind == "rules" else {}
    if network.get("kind") == "table" and len(network["towers"]) != len(network["features"]["texts"]):
        raise ValueError("the text columns do not match the network")


def _check_cyfa(config: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    sizes = {"w": len(config["classes"][1])} if config["classes"] and not config["rules"] else {}
    built_in = config["classifier"] == "GraphClassifier" and config["backbone"] not in ("gcn", "module")
    needed = ["state.countable"] * built_in + list(_INDICES) * (built_in and "wl" in config["backbone"])
    needed += [name for name in _AXES if name.startswith("state.") and built_in and "sum" in config["backbone"]]
    for name in dict.fromkeys([*needed, *arrays]):
        array, axes = arrays[name], _AXES.get(name, "")
        fits: Any
        if name in _INDICES:
            columns = name in ("state.countable", "state.node_types")
            fits = array.ndim == 1 and array.dtype == _INDICES[name] and (array >= 0).all()
            fits = fits and not (columns and (array >= len(arrays["scaler.scale"])).any())
        else:
            fits = not axes or (array.ndim == len(axes) and array.dtype in (np.float32, np.float64))
        if not fits or any(sizes.setdefault(axis, size) != size for axis, size in zip(axes, array.shape, strict=False)):
            raise ValueError(f'the array "{name}" does not fit the others')
    if sizes.get("i") not in (None, sizes.get("s", sizes.get("x", 0)) + 1):
        raise ValueError('the array "state.weights0" does not fit the others')
    if config["bag"] is None and config["backbone"] != "module":
        raise ValueError("the scaling of the features is missing")
    if config["tensors"] and config["classes"] and np.dtype(config["classes"][0]).kind not in "biuf":
        raise ValueError("the classes cannot be tensors")
