"""What the processes of one training share, when a launcher such as `torchrun` has started several."""

from torch import Tensor, distributed


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """The sum of `tensor` over all processes of the default group, detached; without a group, `tensor` itself.

    Every process must make the call, with the same shape and dtype.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return tensor
    # The configuration reads "cpu:gloo,cuda:nccl". After a plain init_process_group() on a GPU machine it is
    # "cuda:nccl", though `get_backend` says "undefined", and such a group cannot sum tensors that lie on the CPU.
    served = [entry.partition(":")[0] for entry in distributed.get_backend_config().split(",")]
    device = tensor.device if tensor.device.type in served else served[0]
    total = tensor.detach().to(device, copy=True).contiguous()
    distributed.all_reduce(total)
    return total.to(tensor.device)
