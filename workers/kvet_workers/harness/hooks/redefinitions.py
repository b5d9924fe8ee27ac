"""Custom ops that were defined twice. PyTorch lets the second definition answer for both."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from torch._library import custom_ops
from torch.overrides import TorchFunctionMode


@contextmanager
def noted() -> Iterator[set[str]]:
    """After the block, the names of the ops that it defined anew."""
    before, names = dict(custom_ops.OPDEFS), set[str]()
    yield names
    for name, old in before.items():
        if (new := custom_ops.OPDEFS.get(name, old)) is not old:
            names.add(name)
            old._opoverload = new._opoverload  # its own points at an operator that was freed


class Forbidding(TorchFunctionMode):
    def __init__(self, names: Collection[str], error: Callable[[str], Exception]) -> None:
        super().__init__()
        self._names, self._error = names, error

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "overloadpacket", func), "_qualified_op_name", None)
        if name in self._names:
            raise self._error(str(name))
        return func(*args, **(kwargs or {}))
