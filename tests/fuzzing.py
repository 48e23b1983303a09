"""Seeded damage to texts, files and saved models."""

import copy
import json
import re

import numpy as np
from safetensors.numpy import load_file, save_file

ODD_VALUES = [
    None, True, 0, -1, 1, 7, 10**5, 10**9, 10**30, 10**400, 0.5, -0.5, 1e308, float("nan"), float("inf"),
    "", "x", "table", "\ud800", "../outside", "/etc/hostname", "<U99999999", [], {}, [[]], [None], [1, 2], ["x", "x"],
    {"kind": "table"},
]  # fmt: skip
ODD_TOKENS = [
    "0", "1", "-1", "0.5", "1e308", "1e-320", "1e999", "99999999999999999999", "9" * 400, "1" * 5000, "1000000", "..",
    "(", ")", "[", "]", "{", "}", ",", ":", ";", "*", "/", "@", '"', '""', "“", "\\", "#", "\n", "\0", "\x1e", "\ud800",
    "²", "٣", "true", "false", "inf", "()", "[]", "{}",
]  # fmt: skip


def damaged_text(texts, rng):
    """One of the texts with a few tokens or stretches dropped, doubled, or replaced by odd ones or another text's."""
    tokens, other = (re.findall(r'"[^"\n]*"|\w+|<->|->|\.\.|[<>!=]=|\s+|.', rng.choice(texts)) for _ in range(2))
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        at, start, size = rng.randrange(len(tokens) + 1), rng.randrange(len(other)), rng.choice([1, 1, 1, 2, 4, 9])
        odd = rng.choice(ODD_TOKENS)
        numbers = [i for i, token in enumerate(tokens) if token.isdigit()]
        words = [i for i, token in enumerate(tokens) if token.isalpha()]
        match rng.randrange(7):
            case 0:
                del tokens[at : at + size]
            case 1:
                tokens[at:at] = tokens[at : at + size] * rng.choice([1, 2, 150])
            case 2:
                tokens[at : at + rng.randrange(2)] = [odd]
            case 3 if numbers:
                tokens[rng.choice(numbers)] = rng.choice(ODD_TOKENS[:11])
            case 4 | 5 if words:
                tokens[rng.choice(words)] = rng.choice([token for token in other if token.isalnum()] or [odd])
            case _:
                tokens[at : at + size] = other[start : start + size]
    return "".join(tokens)


def damaged_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(min(len(content), rng.choice([16, 200, len(content)])) + 1)
        match rng.randrange(5):
            case 0:
                del content[at:]
            case 1:
                content[at:at] = rng.choice(ODD_TOKENS).encode(errors="replace")
            case 2:
                content[at : at + 4] = b"\xff\xff\xff\x7f"
            case 3:
                del content[at : at + rng.randrange(9)]
            case _:
                content[at : at + 1] = bytes([rng.randrange(256)])
    return bytes(content)


def damaged_json(value, rng):
    """With one part, at any depth, dropped, doubled or replaced."""
    root = [copy.deepcopy(value)]
    places = [(root, 0)]
    for holder, key in places:
        if isinstance(inner := holder[key], dict | list):
            keys = list(inner) if isinstance(inner, dict) else range(len(inner))
            places += [(inner, one) for one in rng.sample(keys, min(len(keys), 20 if isinstance(inner, dict) else 2))]
    # What fit reported is most of a manifest, and only the report reads it.
    holder, key = rng.choice(places[: rng.choice([30, 100, len(places)])])
    if holder is not root and rng.random() < 0.2:
        del holder[key]
    elif isinstance(holder[key], list) and rng.random() < 0.3:
        holder[key] = holder[key] * 2
    else:
        holder[key] = rng.choice(ODD_VALUES)
    return root[0]


def damage_model(folder, rng):
    """Spoil one file of a saved model. Returns its name."""
    names = sorted(path.name for path in folder.iterdir() if path.suffix not in (".html", ".png"))
    path = folder / rng.choice([*names, *["model.json"] * 4])
    way = rng.random()
    if way < 0.03:
        path.unlink()
    elif way < 0.15:
        path.write_bytes(damaged_bytes(path.read_bytes(), rng))
    elif path.suffix == ".json":
        path.write_text(json.dumps(damaged_json(json.loads(path.read_bytes()), rng)))
    elif path.suffix != ".safetensors":
        path.write_bytes(damaged_text([path.read_text("utf-8")], rng).encode(errors="replace"))
    elif arrays := load_file(path):
        name = rng.choice(sorted(arrays))
        array = arrays.pop(name)
        odd = [array[:1], array[..., :1], array[:0], array[None], array.T, array.ravel(), np.concatenate([array] * 2)]
        odd += [array.astype(np.float16), array.astype(np.int8), array > 0, array * np.nan, ~(array > 0) * -(2**31)]
        save_file(arrays | ({name: np.ascontiguousarray(rng.choice(odd))} if rng.random() < 0.9 else {}), path)
    return path.name
