"""A stand-in accelerator. It computes on the CPU, but its tensors report another device and fail where CUDA's do.

    with standin() as device:
        x = torch.randn(3, device=device)
        x + torch.ones(3)  # RuntimeError: two devices
        x.numpy()          # TypeError

It takes PyTorch's spare device type, under the name "standin", for the rest of the process, but is available only
inside the block. It cannot hold lazy modules, and says nothing about speed, streams, or a real device's operators.
"""

from contextlib import contextmanager, nullcontext
from functools import cache, partial
from unittest.mock import patch

import pytest
import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode

NAME = "standin"
aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Remote(torch.Tensor):
    """A tensor with no memory of its own, whose numbers lie in the CPU tensor `local`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, local):
        with torch.inference_mode(local.is_inference()):
            layout = {"strides": local.stride(), "storage_offset": local.storage_offset()}
            tensor = cls._make_wrapper_subclass(cls, local.shape, dtype=local.dtype, device=f"{NAME}:0", **layout)
        tensor.local = local
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {NAME}:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.local.tolist()

    def __repr__(self):
        return f"{self.local!r} on {NAME}:0"


_is_composite = cache(lambda operator: operator._can_decompose())


def _flat(args, kwargs):
    """An operator's arguments nest one deep at most, and torch's general trees would take most of the tests' time."""
    return [item for arg in (*args, *kwargs.values()) for item in (arg if type(arg) in (list, tuple) else (arg,))]


def _changed(kind, change, value):
    if type(value) in (list, tuple):
        return type(value)([_changed(kind, change, item) for item in value])
    return change(value) if isinstance(value, kind) else value


def _refuse_mixing(operator, args, kwargs):
    """As on CUDA, only copies, the indices of a device's tensor and single numbers may come from the CPU."""
    packet = operator.overloadpacket
    if packet is aten.copy_:
        return
    if packet in _INDEXING and isinstance(args[0], Remote):
        args = args[2:]
    written = [kwargs.get("out"), *args[: operator._schema.is_mutable and packet.__name__.endswith("_")]]
    for value in _flat(args, kwargs):
        if isinstance(value, torch.Generator):
            raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
        if isinstance(value, torch.Tensor) and not isinstance(value, Remote):
            number = value.ndim == 0 and packet not in (aten.stack, aten.cat) and all(value is not w for w in written)
            if not number:
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but found {NAME}:0 and cpu in {operator}."
                )


def _run(operator, args, kwargs):
    given = {id(value.local): value for value in _flat(args, kwargs) if isinstance(value, Remote)}
    target = kwargs.get("device")
    remote = bool(given) if target is None else target.type == NAME
    if not (given or remote):
        return operator(*args, **kwargs)
    # Without autograd, composite operators such as `to` arrive whole.
    if _is_composite(operator):
        with _Factories():
            return operator.decompose(*args, **kwargs)
    if operator is aten._pack_padded_sequence.default:
        data, sizes = operator(args[0].local, *args[1:])
        return Remote(data), sizes
    if target is None or "generator" in kwargs:
        _refuse_mixing(operator, args, kwargs)
    local_args, values = _changed(Remote, lambda value: value.local, (args, [*kwargs.values()]))
    local_kwargs = dict(zip(kwargs, values, strict=True)) | ({} if target is None else {"device": torch.device("cpu")})
    result = operator(*local_args, **local_kwargs)
    if operator.overloadpacket is aten.copy_:
        return args[0]

    def wrapped(local):
        if not operator._schema.is_mutable or id(local) not in given:
            return Remote(local)
        tensor = given[id(local)]
        if (tensor.shape, tensor.stride()) != (local.shape, local.stride()):  # as after squeeze_ or resize_
            with torch._C._DisableTorchDispatch(), torch.no_grad():
                tensor.data = Remote(local)
        return tensor

    return _changed(torch.Tensor, wrapped, result) if remote else result


class _Factories(TorchDispatchMode):
    """Catches the calls that name the device but hold no tensor of it, such as `torch.zeros` and `to`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})


def _recurrent(operator, *args):
    """Away from the CPU these would call fused cells that the CPU lacks. A packed batch's sizes are on the CPU."""
    _refuse_mixing(operator, [arg for arg in args if getattr(arg, "dtype", None) != torch.long], {})
    return tuple(result.to(NAME) for result in operator(*_changed(Remote, Remote.cpu, args)))


@cache
def _backend():
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this version of torch has no back ends written in Python")
    # Autograd starts a thread for each device that its first pass sees, and with one it refuses to run after a fork.
    with torch.inference_mode(False):
        torch.ones((), requires_grad=True).backward()
    backend = backend_registration._DummyBackendModule()
    backend.is_available = lambda: backend.active
    backend.active = False
    backend.get_rng_state = lambda device: torch.get_rng_state()
    backend.set_rng_state = lambda state, device: torch.set_rng_state(state)
    backend_registration._setup_privateuseone_for_python_backend(NAME, backend)
    backend.library = torch.library.Library("aten", "IMPL")
    for operator in (aten.lstm.input, aten.lstm.data, aten.gru.input, aten.gru.data):
        backend.library.impl(operator, partial(_recurrent, operator), "AutogradPrivateUse1")
    return backend


def _backward_in_this_thread(*args, **kwargs):
    """Set for each pass, since `inference_mode(False)` turns autograd's threads back on."""
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.graph._engine_run_backward(*args, **kwargs)


@contextmanager
def standin():
    """Gives the device, which works in this thread until the block ends."""
    if torch.accelerator.is_available():
        pytest.skip("the stand-in would hide this machine's accelerator from autograd")
    _backend().active = True
    # Otherwise torch.tensor(..., device=...) copies to the device out of the mode's sight.
    torch._C._set_only_lift_cpu_tensors(True)
    try:
        with _Factories(), patch("torch.autograd._engine_run_backward", _backward_in_this_thread):
            yield torch.device(NAME, 0)
    finally:
        _backend().active = False
        torch._C._set_only_lift_cpu_tensors(False)


@pytest.fixture
def device():
    """CUDA where there is one, and otherwise the stand-in. Import this fixture into a test module to use it."""
    with nullcontext(torch.device("cuda", 0)) if torch.cuda.is_available() else standin() as found:
        yield found
