"""A rule loss on a hidden layer of a model that is left as it is."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from logicnet.errors import RuleError, did_you_mean, listing

if TYPE_CHECKING:
    from logicnet.rules import Rules


class _Catcher:
    """A forward hook that keeps a layer's last output. A copy or pickle of the model gets an empty one."""

    output: Tensor | None = None

    def __call__(self, module: nn.Module, inputs: Any, output: Any) -> None:
        while not isinstance(output, Tensor):
            if isinstance(output, PackedSequence):
                output = pad_packed_sequence(output, batch_first=True)
            output = next(iter(output.values() if isinstance(output, Mapping) else output))
        # A later layer may work in place.
        self.output = output.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Catcher, ()


class HiddenLoss(nn.Module):
    """Reads logits off the layer named `layer` through a linear probe, and hands them to a rule loss.

    Run the model, then call this with what `loss` takes after the logits, and add the result to the model's own loss.
    `loss` is any of the rule losses, such as `ConditionalLoss(rules)` or `rules.semantic_loss`. The probe is this
    module's only parameter: give it to the optimiser too, and throw it away after training.

    The layer's output, or the first of several, is flattened to [rows, features]; for sequences it should be
    [rows, time, features]. `pool` replaces the flattening. Without `features`, the first call sizes the probe.
    """

    def __init__(
        self,
        model: nn.Module,
        layer: str | int,
        rules: "Rules",
        loss: Callable[..., Tensor],
        features: int | None = None,
        pool: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        layers = {name: module for name, module in model.named_modules() if name}
        layer = str(layer)  # a Sequential names its layers "0", "1", ...
        if layer not in layers:
            advice = did_you_mean(layer, layers) or f" It has {listing(layers) or 'no layers'}."
            raise RuleError(f'The model has no layer "{layer}".{advice}')
        self.layer, self.rules, self.loss, self.pool = layer, rules, loss, pool
        own = next(model.parameters(), None)
        like: Any = {} if own is None else {"device": own.device, "dtype": own.dtype}
        width = rules.width
        self.probe = nn.LazyLinear(width, **like) if features is None else nn.Linear(features, width, **like)
        self._catcher = _Catcher()
        self._hook = layers[layer].register_forward_hook(self._catcher)

    def forward(self, *arguments: Any, **keywords: Any) -> Tensor:
        hidden, self._catcher.output = self._catcher.output, None
        if hidden is None:
            raise RuleError(
                f'The layer "{self.layer}" has not run since this loss was last taken. Run the model first.'
            )
        hidden = self.pool(hidden) if self.pool else hidden.flatten(1 + self.rules.layout.sequence)
        if isinstance(self.probe, nn.LazyLinear):
            # The first call may be a validation pass, and weights made in inference mode could never be trained.
            with torch.inference_mode(False):
                self.probe.initialize_parameters(hidden)
        return self.loss(self.probe(hidden.to(self.probe.weight.dtype)), *arguments, **keywords)

    def remove(self) -> None:
        """Take the hook off the model."""
        self._hook.remove()
        self._catcher.output = None
