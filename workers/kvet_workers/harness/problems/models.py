"""Calls a module as a function: in any dtype, and with no trace of its earlier calls."""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase


class Stateless:
    """Each call goes to a replica, which shares the parameters and has its own other tensors.

    A module that keeps a state, as a recurrent one may, takes two steps and gives the second's.
    """

    def __init__(self, module: nn.Module, keeps_state: bool = False) -> None:
        self._module, self.keeps_state = module, keeps_state
        self._parameters: dict[tuple[int, str], Tensor] = {}
        self.has_weights = bool([*module.parameters(), *_state(module)])

    def __call__(self, *arguments: Any) -> Any:
        is_wide = torch.get_default_dtype() is torch.float64  # as the oracle sets it
        is_meta = any(isinstance(each, Tensor) and each.is_meta for each in arguments)
        form = "meta" if is_meta else "wide" if is_wide else "own"
        module = _replica(self._module, lambda tensor: self._converted(tensor, form))
        before = [(tensor, tensor._version) for tensor in _state(module)]
        # cuDNN runs a whole recurrence as one op, whose steps the oracle would not see.
        is_opaque = is_wide and any(isinstance(each, nn.RNNBase) for each in module.modules())
        with torch.backends.cudnn.flags(enabled=False) if is_opaque else nullcontext():
            result = module(*arguments)
            after = {(id(tensor), tensor._version) for tensor in _state(module)}
            self.keeps_state |= after != {(id(tensor), version) for tensor, version in before}
            return module(*arguments) if self.keeps_state else result

    def _converted(self, tensor: Tensor, form: str) -> Tensor:
        dtype = torch.float64 if form == "wide" and tensor.is_floating_point() else tensor.dtype
        device = "meta" if form == "meta" else tensor.device
        if not isinstance(tensor, nn.Parameter):
            return tensor.to(device, dtype, copy=True)
        if (key := (id(tensor), form)) not in self._parameters:
            self._parameters[key] = tensor if form == "own" else tensor.detach().to(device, dtype)
        return self._parameters[key]


def _replica(module: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """No deep copy, for a solution's module may hold an extension, which has none."""

    def converted(table: dict[str, Any]) -> dict[str, Any]:
        return {name: convert(v) if isinstance(v, Tensor) else v for name, v in table.items()}

    twin = copy.copy(module)
    vars(twin).update(
        converted(vars(twin)),
        _parameters=converted(module._parameters),
        _buffers=converted(module._buffers),
        _modules={n: m if m is None else _replica(m, convert) for n, m in module._modules.items()},
    )
    return twin


def _state(module: nn.Module) -> Iterator[Tensor]:
    """But for a norm's running statistics, which it does not read while it writes them."""
    for part in module.modules():
        if not isinstance(part, _NormBase):
            values = (*vars(part).values(), *part._buffers.values())
            yield from (value for value in values if isinstance(value, Tensor))
