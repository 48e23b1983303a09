"""Keeping masked logits from erasing the finite ones around them.

People rule a value out with a logit of -inf, -1e9 or `finfo.min`. Usually that value then has no weight, and nothing
is lost. But where the hard rules force some masked value, every valid output carries a log weight of about -1e9,
beside which floats cannot hold the other logits. Such rows are computed again on shrunken logits.
"""

import torch
from torch import Tensor

from logicnet.tensors.layout_index import MAX_LOGIT

# Beside a log weight of this size, float32 keeps four decimals.
EXTREME = 1000.0
# A magnitude is shrunk no further than to this many times all that is smaller, so that it still outweighs it.
DOMINANCE = 16.0
# Nor below DOMINANCE times this, so that the finite logits of other positions and rows stay negligible beside it.
FLOOR = 1e5
# So `shrunken` changes nothing unless some magnitude is above this.
LEAST_SHRUNK = DOMINANCE * FLOOR
# Magnitudes that lie closer than this keep their difference: in float64, `logit - 1e9` still holds the logit.
KEPT_GAP = 256.0


def has_extreme(logits: Tensor, above: float = EXTREME) -> bool:
    """Whether some magnitude is `above` a size: by default, large enough to cost the other logits their digits.

    >>> has_extreme(torch.tensor([3.0, -20.0])), has_extreme(torch.tensor([3.0, -1e9]))
    (False, True)
    """
    return bool((logits.detach().abs() > above).any())


def shrunken(logits: Tensor, energy: Tensor) -> Tensor:
    """Logits that give the same teacher, and whose sums fit the digits of float64.

    A row's magnitudes are sorted. Where one dwarfs the sum of all before it, only that fact matters to the teacher, so
    it and all after it are scaled down together. Equal magnitudes stay equal, and ordinary ones stay as they are.

    Args:
        logits: [rows, columns], in the device's widest float.
        energy: The most that the soft rules can charge a row, [rows or 1, 1].

    Returns:
        [rows, columns]. The gradient passes through unchanged to every finite logit.

    >>> shrunken(torch.tensor([[2.0, -torch.inf, torch.inf]]).double(), torch.zeros(1, 1)).round().tolist()
    [[2.0, -1600034.0, 1600034.0]]
    """
    values = logits.detach().nan_to_num(0.0, MAX_LOGIT, -MAX_LOGIT).clamp(-MAX_LOGIT, MAX_LOGIT)
    sizes, order = values.abs().sort(1)
    previous = torch.nn.functional.pad(sizes, (1, 0))[:, :-1]
    enough = DOMINANCE * (previous.cumsum(1) + energy + FLOOR)
    scale = (enough / sizes).clamp(max=1).log().cumsum(1).exp()  # ONNX has no `cumprod`
    gaps = sizes - previous
    smaller = torch.maximum(gaps * scale, gaps.clamp(max=KEPT_GAP)).cumsum(1)
    smaller = torch.where(scale < 1, smaller, sizes)
    result = torch.empty_like(values).scatter(1, order, smaller) * values.sign()
    finite = logits.nan_to_num(torch.nan, 0.0, 0.0)
    return result + (finite - finite.detach())
