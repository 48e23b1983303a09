"""A compiled circuit as plain arrays, so that pickles and saved models need not compile again.

The arrays are only a cache. They are checked before any kernel reads them, and are passed over if they are damaged,
or were made from other rules or by another version.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import inf
from typing import assert_never

import msgspec
import numpy as np

from logicnet._version import __version__
from logicnet.compiler.circuit import Circuit, Program
from logicnet.compiler.compile import Compiled, LoweredRules, output_sizes
from logicnet.compiler.leaves import HARD, LeafWeight
from logicnet.language import ir
from logicnet.language.ast import Declaration, Document
from logicnet.language.ir import OUTPUTS, Node, walk
from logicnet.language.node_store import NodeStore, exact
from logicnet.language.source import Compilable, RuleSource

MAX_HEADER_BYTES = 1 << 28
_PROGRAMS = ("step", "final")
_DAMAGE = (LookupError, ValueError, ZeroDivisionError, zlib.error, msgspec.DecodeError)


class _StoredNode(msgspec.Struct, tag=True, array_like=True):
    """A truth that the compiler made. Operands are numbered through the rules' own nodes, and then through these."""


class _StoredConst(_StoredNode, tag="const"):
    value: str


class _StoredNot(_StoredNode, tag="not"):
    operand: int


class _StoredAnd(_StoredNode, tag="and"):
    operands: list[int]


class _StoredAtMost(_StoredNode, tag="<="):
    left: int
    right: int


class _StoredCount(_StoredNode, tag="count"):
    operands: list[int]
    weights: list[float]
    least: float


class _StoredShifted(_StoredNode, tag="shifted"):
    operand: int
    offset: int


_Derived = _StoredConst | _StoredNot | _StoredAnd | _StoredAtMost | _StoredCount | _StoredShifted


class _CircuitHeader(msgspec.Struct):
    """All but the programs. A leaf weight is (node, rule, share)."""

    fingerprint: str
    text_digest: str
    declarations: tuple[Declaration, ...]
    checksum: int
    own_nodes: int
    derived_nodes: list[_Derived]
    leaf_weights: list[tuple[int, int, float]]
    yes_or_no: dict[int, int]
    oversized: list[int]


def to_arrays(source: RuleSource, ground: Compilable, compiled: Compiled, budget: int) -> dict[str, np.ndarray]:
    """The arrays from which `from_arrays` makes the source and its circuit again.

    Args:
        ground: What the compiler was given: the source itself, or its expanded form.
    """
    circuit = compiled.circuit
    arrays = {"initial": circuit.initial.astype(np.int32)}
    for name, program in zip(_PROGRAMS, (circuit.step, circuit.final), strict=True):
        arrays[f"{name}.runs"] = program.runs.astype(np.int32)
        arrays[f"{name}.operands"] = program.operands.astype(np.int32)
        arrays[f"{name}.outputs"] = program.outputs.astype(np.int32)
    # With no such leaves, loading need not ground the rules to find the nodes that they refer to.
    own = [] if all(isinstance(weight.truth, ir.Const) for weight in compiled.leaf_weights) else _own_nodes(ground)
    numbers = {node: number for number, node in enumerate(own)}
    derived = []
    for node in walk(weight.truth for weight in compiled.leaf_weights):
        if node not in numbers:
            derived.append(_stored(node, [numbers[arg] for arg in node.args]))
            numbers[node] = len(numbers)
    rule_numbers = {id(rule): number for number, rule in enumerate(ground.rules)}
    header = _CircuitHeader(
        fingerprint=_fingerprint(source, budget),
        text_digest=_digest(source.text, budget),
        declarations=tuple(source.layout.declared.values()),
        checksum=_checksum(arrays),
        own_nodes=len(own),
        derived_nodes=derived,
        leaf_weights=[(numbers[truth], rule, share) for truth, rule, share in compiled.leaf_weights],
        yes_or_no={slot: rule_numbers[id(rule)] for slot, rule in compiled.yes_or_no.items()},
        oversized=compiled.oversized_numbers,
    )
    # zlib's own checksum covers the header.
    return {"header": np.frombuffer(zlib.compress(msgspec.json.encode(header), 1), np.uint8).copy(), **arrays}


@dataclass(frozen=True)
class StoredCircuit:
    """Arrays that were made from the rules of `source`."""

    source: RuleSource
    header: _CircuitHeader
    arrays: Mapping[str, np.ndarray]

    def restored(self, ground: Compilable) -> Compiled | None:
        """What `ground` compiled to, or None if the arrays are damaged."""
        try:
            return _restored(self.header, self.arrays, ground)
        except _DAMAGE:
            return None


def from_arrays(
    arrays: Mapping[str, np.ndarray], rules: str | Document, budget: int, read: Callable[[str], Document]
) -> StoredCircuit | None:
    """The arrays with their rules, or None if they cannot stand for these rules.

    Args:
        read: Parses a text that is not, letter for letter, the one that the arrays were made from.
    """
    try:
        stream = zlib.decompressobj()
        encoded = stream.decompress(arrays["header"].tobytes(), MAX_HEADER_BYTES)
        _require(stream.eof)
        header = msgspec.json.decode(encoded, type=_CircuitHeader)
        if isinstance(rules, str) and header.text_digest == _digest(rules, budget):
            source = RuleSource(rules, header.declarations)
        else:
            source = RuleSource(read(rules) if isinstance(rules, str) else rules)
            _require(header.fingerprint == _fingerprint(source, budget))
        return StoredCircuit(source, header, arrays)
    except _DAMAGE:
        return None


def _restored(header: _CircuitHeader, arrays: Mapping[str, np.ndarray], ground: Compilable) -> Compiled:
    programs = {name: array for name, array in arrays.items() if name != "header"}
    _require(header.checksum == _checksum(programs) and all(array.dtype == np.int32 for array in programs.values()))
    nodes = _own_nodes(ground) if header.own_nodes else []
    _require(header.own_nodes == len(nodes))
    store = NodeStore()
    for stored in header.derived_nodes:
        nodes.append(_node(stored, nodes, store))
    _require(all(HARD <= rule < len(ground.rules) for _, rule, _ in header.leaf_weights))
    leaf_weights = [LeafWeight(nodes[truth], rule, share) for truth, rule, share in header.leaf_weights]

    initial = arrays["initial"].astype(bool)
    _require(initial.ndim == 1 and len(initial) > 0)
    leaves = 2 + sum(ground.layout.sizes) + len(leaf_weights) + len(initial)
    step, final = (_program(arrays, name, leaves) for name in _PROGRAMS)
    _require(step.outputs.shape == initial.shape and final.outputs.shape == (1,))
    circuit = Circuit(output_sizes(ground.layout), len(leaf_weights), initial, step, final)
    yes_or_no = {slot: ground.rules[rule] for slot, rule in header.yes_or_no.items()}
    lowered = LoweredRules(ground.layout, ground.rules, lambda: ground.groundings)
    return Compiled(lowered, circuit, leaf_weights, yes_or_no, header.oversized, [])


def _require(condition: bool | np.bool_) -> None:
    if not condition:
        raise ValueError("the arrays do not fit")


def _program(arrays: Mapping[str, np.ndarray], name: str, leaves: int) -> Program:
    """The kernels check no bounds, so every node must read only the slots before its run."""
    runs, operands, outputs = (arrays[f"{name}.{field}"].astype(np.int64) for field in ("runs", "operands", "outputs"))
    _require(runs.shape[1:] == (2,) and operands.shape[1:] == (2,))
    _require(((runs >= 1) & (runs <= len(operands))).all())
    terms = runs[:, 0] * runs[:, 1]
    _require((terms <= len(operands)).all() and terms.sum() == len(operands))
    if len(runs):
        highest = np.maximum.reduceat(operands.ravel(), 2 * (terms.cumsum() - terms))
        _require(operands.min() >= 0 and (highest < leaves + runs[:, 1].cumsum() - runs[:, 1]).all())
    _require(((outputs >= 0) & (outputs < leaves + runs[:, 1].sum())).all())
    return Program(runs, operands, outputs, leaves)


def _fingerprint(source: RuleSource, budget: int) -> str:
    """What a circuit depends on. The weights of soft rules are set at each call, so they are no part of it."""
    lines = [str(declaration) for declaration in source.layout.declared.values()]
    lines += [f"{rule.weight is None} {rule.body}" for rule in source.rules]
    lines += map(str, source.document.definitions)
    lines += [json.dumps([table.name, table.header, table.rows]) for table in source.document.tables]
    return _digest("\n".join(lines), budget)


def _digest(text: str, budget: int) -> str:
    return hashlib.sha256(f"{__version__} {budget} {text}".encode(errors="backslashreplace")).hexdigest()


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).reshape(-1).data, total)
    return total


def _own_nodes(ground: Compilable) -> list[Node]:
    """The nodes of the rules that read no output."""
    return [node for node in walk(grounding.node for grounding in ground.groundings) if not node.uses & OUTPUTS]


def _stored(node: Node, operands: list[int]) -> _Derived:
    match node:
        case ir.Const():
            return _StoredConst(str(node.value))
        case ir.Not():
            return _StoredNot(operands[0])
        case ir.And():
            return _StoredAnd(operands)
        case ir.Compare(order="<="):
            return _StoredAtMost(operands[0], operands[1])
        case ir.Count() if node.most == inf:
            return _StoredCount(operands, list(node.weights), node.least)
        case ir.Shifted():
            return _StoredShifted(operands[0], node.offset)
    raise AssertionError(f"the compiler makes no {node}")


def _node(stored: _Derived, nodes: list[Node], store: NodeStore) -> Node:
    match stored:
        case _StoredConst():
            numerator, _, denominator = stored.value.partition("/")
            return store.const(exact(Fraction(int(numerator), int(denominator or 1))))
        case _StoredNot():
            return store.negate(nodes[stored.operand])
        case _StoredAnd():
            return store.conjoin(nodes[operand] for operand in stored.operands)
        case _StoredAtMost():
            return store.compare("<=", nodes[stored.left], nodes[stored.right])
        case _StoredCount():
            _require(len(stored.operands) == len(stored.weights) > 0)
            operands = tuple(nodes[operand] for operand in stored.operands)
            return store.make(ir.Count, operands, tuple(stored.weights), stored.least, inf)
        case _StoredShifted():
            return store.make(ir.Shifted, nodes[stored.operand], stored.offset)
        case _:
            assert_never(stored)
