"""Lets CPU tensors pass for the stand-in card's, in the user's code.

A tensor's `device` stays the CPU, so whatever is made from it works. Only its `type` and `index`
say otherwise. Where the user's code names CUDA itself, the CPU is put in its place.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils import _device

from kvet_workers.harness.hooks.users_view import fixed, instances_viewed, module_viewed

_TAKE_A_DEVICE = (
    "arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted "
    "empty_strided eye full full_like hamming_window hann_window kaiser_window linspace logspace "
    "normal ones ones_like rand rand_like randint randint_like randn randn_like randperm "
    "scalar_tensor sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros "
    "zeros_like Generator set_default_device autocast is_autocast_enabled get_autocast_dtype"
).split()
_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros".split()
_CUDA = re.compile(r"cuda(:\d+)?")


@contextmanager
def stand_in_tensors() -> Iterator[None]:
    with (
        instances_viewed(
            torch.device,
            type=lambda _, real: "cuda" if real == "cpu" else real,
            index=lambda device, real: 0 if device.type == "cpu" else real,
        ),
        instances_viewed(
            Tensor,
            is_cuda=lambda tensor, real: real or tensor.is_cpu,
            is_cpu=fixed(False),
            get_device=lambda tensor, real: (lambda: 0) if tensor.is_cpu else real,
            cuda=lambda tensor, _: functools.partial(_moved, tensor),
            pin_memory=lambda tensor, _: tensor.clone,
            record_stream=fixed(lambda stream: None),
            to=lambda _, real: functools.partial(_to, real),
            **dict.fromkeys(_METHODS, _on_cpu),
        ),
        instances_viewed(
            torch.nn.Module,
            cuda=lambda module, _: lambda device=None: module.cpu(),
            to=lambda _, real: functools.partial(_to, real),
        ),
        module_viewed(
            torch, get_device_module=fixed(_device_module), **dict.fromkeys(_TAKE_A_DEVICE, _on_cpu)
        ),
        module_viewed(torch.amp, autocast=_on_cpu, custom_fwd=_on_cpu, custom_bwd=_on_cpu),
        module_viewed(torch.fft, fftfreq=_on_cpu, rfftfreq=_on_cpu),
        module_viewed(torch.testing, make_tensor=_on_cpu),
        module_viewed(torch.library, custom_op=lambda _, real: functools.partial(_op, real)),
        module_viewed(_device, DeviceContext=_on_cpu),  # behind `with torch.device("cuda")`
    ):
        yield


class _OnCpu:
    """A function or class of torch's, with the CPU in place of CUDA among its arguments.

    Libraries use these as keys, bases and annotations too.
    """

    def __init__(self, real: Any) -> None:
        self.__wrapped__ = real

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        kwargs = {name: _translated(value) for name, value in kwargs.items()}
        if type(kwargs.get("device")) is int:
            kwargs["device"] = "cpu"
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        return self.__wrapped__(*[_translated(value) for value in args], **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return bool(other == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.__wrapped__)

    def __mro_entries__(self, _bases: Any) -> tuple[type]:
        return (self.__wrapped__,)

    def __or__(self, other: Any) -> Any:
        return self.__wrapped__ | other

    def __ror__(self, other: Any) -> Any:
        return other | self.__wrapped__


def _on_cpu(_owner: Any, real: Any) -> _OnCpu:
    return _OnCpu(real)


def _translated(value: Any) -> Any:
    return "cpu" if isinstance(value, str | torch.device) and _CUDA.fullmatch(str(value)) else value


def _to(real: Any, *args: Any, **kwargs: Any) -> Any:
    by_index = args and type(args[0]) is int
    return _OnCpu(real)(*(("cpu", *args[1:]) if by_index else args), **kwargs)


def _moved(tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Tensor:
    return tensor.cpu(**kwargs)


def _device_module(device: Any = None) -> Any:
    is_card = device is None or torch.device(_translated(device)).type == "cpu"
    return torch.cuda if is_card else torch.get_device_module(device)


def _op(custom_op: Any, *args: Any, device_types: Any = None, **kwargs: Any) -> Any:
    """An op for CUDA becomes one for every device, which leaves room for a kernel for the CPU."""
    for_cuda = "cuda" in (device_types or ())
    return custom_op(*args, device_types=None if for_cuda else device_types, **kwargs)
