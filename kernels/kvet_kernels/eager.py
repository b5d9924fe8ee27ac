"""When a call may go past PyTorch's dispatcher, which costs more than a small launch.

All that this package takes from PyTorch's internals is here.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

_C: Any = torch._C  # its stubs lack some of these
_keys_of, _keys_of_thread = _C._dispatch_keys, _C._dispatch_tls_local_include_set
_has_function_mode, _is_profiling = (
    _C._is_torch_function_mode_enabled,
    _C._autograd._profiler_enabled,
)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _bits(*names: str) -> int:
    bits = 0
    for name in names:
        bits |= _C.DispatchKeySet(_C._dispatch_key_parse(name)).raw_repr()
    return bits


# A dispatch mode, a transform, a tracer, a lazy negation and a sparse layout each have another key.
_OTHER_KEYS = ~_bits(
    "BackendSelect",
    "ADInplaceOrView",
    *(kind + device for kind in ("", "Autograd", "Autocast") for device in ("CPU", "CUDA")),
)


def is_plain(*tensors: Tensor) -> bool:
    """Whether nobody would see the op, and the dispatcher would only run it and its autograd."""
    if is_compiling():  # first, so that Dynamo reads no further
        return False
    if _has_function_mode() or _is_profiling() or forward_ad._current_level >= 0:
        return False
    keys = _keys_of_thread().raw_repr()
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES:
            return False
        keys |= _keys_of(tensor).raw_repr()
    return not keys & _OTHER_KEYS


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, less the Python that prepares for transforms."""
    base: Any = super(torch.autograd.Function, function)
    apply: Callable[..., Any] = base.apply
    return apply
