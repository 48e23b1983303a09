"""Calls inside PyTorch's graphs: `torch.compile`, `vmap`, `torch.export` and ONNX.

Only `hooks` loads with the package. `torch.compile` and `vmap` see a call as one opaque operator that runs the eager
code (`operators`). An exported graph has to run without logicnet, so there it is spelled out (`exported`).
"""
