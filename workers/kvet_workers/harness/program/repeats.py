"""A launch that makes the accesses of one that stayed in bounds needs no guard, and no wait."""

from collections.abc import Hashable

from torch import Tensor

from kvet_workers.harness.hooks import compiled_code, data_flow
from kvet_workers.harness.hooks.launches import Launch

MOST_KEPT = 100_000


class Repeats:
    def __init__(self) -> None:
        # Whether its repeats are safe. None until one comes, as finding out takes a compilation.
        self._clean: dict[Hashable, bool | None] = {}

    def note_clean(self, launch: Launch) -> None:
        if len(self._clean) < MOST_KEPT and (key := _key(launch)):
            self._clean.setdefault(key, None)

    def is_safe(self, launch: Launch) -> bool:
        if (key := _key(launch)) not in self._clean:
            return False
        if self._clean[key] is None:
            self._clean[key] = not data_flow.depends_on_values(compiled_code.ttir_of(launch))
        return bool(self._clean[key])


def _key(launch: Launch) -> Hashable:
    """All but the tensors' addresses and values. None if an argument is of another kind."""
    parts: list[Hashable] = [launch.kernel.fn, *launch.sizes]
    for name, value in launch.arguments.items():
        if isinstance(value, Tensor):
            stored = value.untyped_storage().nbytes() - value.storage_offset() * value.itemsize
            parts.append((value.dtype, value.shape, value.stride(), stored))
        elif name in launch.constants:
            parts.append(repr(value))
        elif value is None or isinstance(value, int | float):
            # A learning rate changes with each step.
            parts.append("any float" if isinstance(value, float) else repr(value))
        else:
            return None
    return tuple(parts)
