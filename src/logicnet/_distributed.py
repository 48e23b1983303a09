"""What the processes of one training share, when a launcher such as `torchrun` has started several."""

from torch import Tensor, distributed


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """The sum of `tensor` over all processes of the default group, detached; without a group, `tensor` itself.

    Every process must make the call, with the same shape and dtype.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return tensor
    # A group that has only NCCL cannot sum tensors that lie on the CPU.
    total = tensor.detach().to("cuda" if distributed.get_backend() == "nccl" else tensor.device, copy=True).contiguous()
    distributed.all_reduce(total)
    return total.to(tensor.device)
