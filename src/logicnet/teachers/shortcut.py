"""The commonest call, a reduced semantic loss on a float32 matrix, with no teacher in between.

A small call spends most of its time in Python, so this path checks only that it applies. Whatever is unusual, every
error included, is left to the teacher.
"""

from collections.abc import Callable
from functools import cached_property, partial
from math import isfinite
from typing import Any

import torch
from torch import Tensor, empty_like, float32, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _has_storage

from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.backends.cpu import backend
from logicnet.backends.cpu.bytecode import GRADIENT, LANES
from logicnet.teachers.engine import Engine
from logicnet.tensors.inputs import BatchShape

_NUMBER = torch.zeros((), dtype=float32, device="cpu")


class Shortcut:
    """For exact rules that have no sequence and read no given."""

    def __init__(self, engine: Engine) -> None:
        self.circuit = circuit = engine.circuit
        frame = BatchShape(engine.layout, (1,), torch.device("cpu"))
        facts = partial(engine.givens.facts, frame, None)
        with torch.inference_mode(False):
            self.extras = engine.pricing.log_weights(frame, facts, 1.0, None, float32).contiguous()
        self.width, self.work = circuit.width, backend.work(circuit, 1)
        self.words = circuit.lean_code  # held, so that its address stays valid
        self.code, self.optional = self.words.data_ptr(), (self.extras.data_ptr(), 1, 1, *[0] * 6)

    @cached_property
    def walk(self) -> Callable[..., float]:
        return backend.compiled(False, False)

    @staticmethod
    def serves(engine: Engine) -> bool:
        exact = not (engine.compiled.oversized or engine.links)
        return exact and engine.pricing.fixed and not (engine.layout.sequence or engine.givens.used)

    def loss(self, logits: Any, reduction: str) -> Tensor | None:
        """None where the teacher has to answer."""
        if type(logits) is not Tensor or logits.dtype is not float32 or _are_functorch_transforms_active():
            return None
        shape = logits.shape
        if len(shape) != 2 or shape[1] != self.width or not (rows := shape[0]) or reduction not in ("mean", "sum"):
            return None
        if not (logits.is_cpu and logits.requires_grad and is_grad_enabled() and logits.is_contiguous()):
            return None
        call: list[Any] = [self, rows, -1 / rows if reduction == "mean" else -1.0]
        loss = _apply(logits, call)
        return loss if isfinite(call[3]) else None


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, call: list) -> Tensor:
        """`call` holds the shortcut, the number of rows and the scale, and gets the sum of log Z."""
        own, rows, scale = ctx.call = call
        ctx.save_for_backward(logits)
        ctx.gradient, loss = empty_like(logits), empty_like(_NUMBER)
        before = scale, own.code, GRADIENT, 1, logits.data_ptr(), rows
        after = 0, ctx.gradient.data_ptr(), own.optional, None
        if rows * own.work < 2 * backend.THREAD_WORK:
            call.append(own.walk(*before, loss.data_ptr(), *after, 0, rows))
            return loss
        call.append(sum(backend.in_threads(own.walk, (*before, 0, *after), rows, rows * own.work, LANES)))
        return loss.fill_(call[3] * scale + 0.0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        gradient, ctx.gradient, again = ctx.gradient, None, is_grad_enabled()
        if gradient is not None and not again and _has_storage(grad):
            return gradient if grad.tolist() == 1 else gradient.mul_(grad), None
        own, rows, scale, _ = ctx.call
        with torch.enable_grad():
            logits = ctx.saved_tensors[0].view(rows, -1)
            loss = backend.log_partition(CircuitInputs(own.circuit, logits, own.extras, None, None, rows, 1), scale)[0]
        return *torch.autograd.grad(loss, logits, grad, create_graph=again), None


_apply = super(torch.autograd.Function, _Loss).apply  # as in backend.py
