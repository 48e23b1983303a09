"""A rule loss on a hidden layer of a model that is left as it is."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from logicnet.errors import RuleError, did_you_mean, listing
from logicnet.rules import Rules


class _OutputHook:
    """A forward hook that keeps a layer's last output. A copy or pickle of the model gets an empty one."""

    output: Tensor | None = None

    def __call__(self, module: nn.Module, inputs: object, output: Any) -> None:
        while not isinstance(output, Tensor):
            if isinstance(output, PackedSequence):
                output, _ = pad_packed_sequence(output, batch_first=True)
            elif isinstance(output, Mapping):
                output = next(iter(output.values()))
            else:
                output = next(iter(output))
        self.output = output.clone()  # a later layer may work in place

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _OutputHook, ()


class HiddenLoss(nn.Module):
    """Reads logits off a hidden layer through a linear probe, and hands them to a rule loss.

    Run the model, then call this with what `loss` takes after the logits, and add the result to the model's own loss.
    The probe is this module's only parameter: give it to the optimiser too, and throw it away after training.

    Args:
        model: It gets a hook, and nothing else changes.
        layer: The layer's name in `named_modules()`. Its output, or the first of several, is flattened to
            [rows, features]; for sequences it should be [rows, time, features].
        rules: They set the probe's width.
        loss: Any of the rule losses, such as `ConditionalLoss(rules)`.
        features: The width of the probe's input. Without it, the first call sizes the probe.
        pool: Replaces the flattening.

    >>> rules = Rules("label bird, animal; bird -> animal")
    >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> hidden = HiddenLoss(model, "1", rules, rules.semantic_loss)
    >>> logits = model(torch.ones(3, 4))
    >>> hidden(reduction="none").shape
    torch.Size([3])
    """

    def __init__(
        self,
        model: nn.Module,
        layer: str | int,
        rules: Rules,
        loss: Callable[..., Tensor],
        features: int | None = None,
        pool: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        layers = {name: module for name, module in model.named_modules() if name}
        self.layer = str(layer)  # a Sequential names its layers "0", "1", ...
        if self.layer not in layers:
            advice = did_you_mean(self.layer, layers) or f" It has {listing(layers) or 'no layers'}."
            raise RuleError(f'The model has no layer "{layer}".{advice}')
        self.rules = rules
        self.loss = loss
        self.pool = pool
        like = next(model.parameters(), torch.empty(0))
        self.probe: nn.Linear
        if features is None:
            self.probe = nn.LazyLinear(rules.width, device=like.device, dtype=like.dtype)
        else:
            self.probe = nn.Linear(features, rules.width, device=like.device, dtype=like.dtype)
        self._hook = _OutputHook()
        self._handle = layers[self.layer].register_forward_hook(self._hook)

    def forward(self, *arguments: Any, **keywords: Any) -> Tensor:
        """`loss(probe(the layer's last output), *arguments, **keywords)`."""
        hidden = self._hook.output
        if hidden is None:
            raise RuleError(
                f'The layer "{self.layer}" has not run since this loss was last taken.', hint="Run the model first."
            )
        self._hook.output = None
        hidden = self.pool(hidden) if self.pool else hidden.flatten(2 if self.rules.layout.sequence else 1)
        if isinstance(self.probe, nn.LazyLinear):
            # The first call may be a validation pass, and weights made in inference mode could never be trained.
            with torch.inference_mode(False):
                self.probe.initialize_parameters(hidden)
        return self.loss(self.probe(hidden.to(self.probe.weight.dtype)), *arguments, **keywords)

    def remove(self) -> None:
        """Take the hook off the model."""
        self._handle.remove()
        self._hook.output = None
