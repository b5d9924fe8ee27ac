"""Watches one eager run: its custom ops, Triton launches and fresh allocations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kvet_workers.harness import places, watchdog
from kvet_workers.harness.candidate import kernel_source
from kvet_workers.harness.hooks import host_waits
from kvet_workers.harness.hooks.launches import Launch, intercepting, tensors_among
from kvet_workers.harness.inputs.tensors import ALLOCATIONS, copy_of, storage_of
from kvet_workers.harness.places import Place

_REWORKINGS = {"sum", "_to_copy", "clone"}
_BUILT_IN = {"aten", "prim", "prims", "profiler", "inductor", "c10d", "_c10d_functional"}


@dataclass
class OpCall:
    op: Any
    args: Any
    kwargs: Any
    site: Place | None  # of its first launch, or else of the call


@dataclass
class SeenLaunch:
    name: str
    definition: Place | None
    site: Place | None
    constants: dict[str, str]
    inside_op: bool
    in_backward: bool
    adds_atomically: bool
    manages_shared_memory: bool
    function: Any  # None if it is not Triton's
    storages: dict[str, int]
    known: dict[str, Any]  # the arguments that are fixed when it compiles
    on_default_stream: bool = False

    @classmethod
    def native(
        cls, name: str, definition: Place | None, site: Place | None, inside_op: bool = False
    ) -> "SeenLaunch":
        about = (inside_op, _is_in_backward(), False, True, None)
        return cls(name, definition, site, {}, *about, {}, {})


class Observer(TorchDispatchMode):
    """Fills what the candidate allocates: with NaN, or with zeros where `poison` says no.

    `poison` is True for every allocation, False for none, or the place of one. With None,
    allocations are left as they are.
    """

    supports_higher_order_operators = True

    def __init__(self, poison: bool | Place | None = True, keep_calls: bool = False) -> None:
        super().__init__()
        self.launches: list[SeenLaunch] = []
        self.calls: list[OpCall] = []
        self.allocations: list[Place] = []
        self.made: dict[int, tuple[int, str]] = {}  # by address: a tensor's bytes, and its op
        self.extension_calls: list[tuple[str, Place | None]] = []  # outside any registered op
        self.reads_on_host = False
        self.is_busy = False  # in a launch of Triton's, or an op of PyTorch's own
        self.before_launch: Callable[[SeenLaunch], None] | None = None
        self._launches_before_op = 0
        self._origins: dict[int, int] = {}
        self._poison, self._keep_calls, self._depth = poison, keep_calls, 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or a candidate's own `torch.compile` would fall back to eager

    @contextmanager
    def watching(self, note: Callable[[Launch], None]) -> Iterator[None]:
        with intercepting(self._launch, note), self:
            yield

    def writer_of(self, tensor: Any, in_backward: bool) -> tuple[Place | None, Place | None]:
        """The last store to `tensor` in one phase, or else that phase's main kernel; and its
        launch."""
        launches = [launch for launch in self.launches if launch.in_backward == in_backward]
        for launch in reversed(launches) if isinstance(tensor, Tensor) else []:
            names = [name for name, at in launch.storages.items() if at == self._origin(tensor)]
            if names and not launch.function:
                return launch.definition, launch.site
            if launch.function and (
                store := kernel_source.store_to(launch.function, names, launch.known)
            ):
                return store, launch.site
        return (launches[0].definition, launches[0].site) if launches else (None, None)

    def note_native(self, name: str, definition: Place | None, site: Place | None) -> SeenLaunch:
        return self._noted(SeenLaunch.native(name, definition, site, self._depth > 0))

    def note_extension(self, name: str, site: Place | None) -> None:
        if not self._depth:
            self.extension_calls.append((name, site))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.OpOverload) and func.namespace not in _BUILT_IN:
            return self._custom_op(func, args, kwargs)
        with self._busy():
            return self._built_in(func, args, kwargs)

    @contextmanager
    def _busy(self) -> Iterator[None]:
        before, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = before

    def _built_in(self, func: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__
        result = func(*args, **kwargs)
        self.reads_on_host |= host_waits.waits(func, args, kwargs, result)
        if isinstance(result, Tensor) and not func.is_view and result.layout == torch.strided:
            derived = name in _REWORKINGS and isinstance(args[0], Tensor)
            self._origins[_storage(result)] = self._origin(args[0]) if derived else _storage(result)
            if not func._schema.is_mutable:
                self.made[_storage(result)] = result.untyped_storage().nbytes(), name
        if name in ALLOCATIONS and self._poison is not None and (site := places.caller()):
            if site not in self.allocations:
                self.allocations.append(site)
            # Integers may be indices, and a wild one would turn this finding into a crash.
            garbage = torch.nan if result.is_floating_point() else 1
            storage_of(result).fill_(garbage if self._poison in (True, site) else 0)
        return result

    def _origin(self, tensor: Tensor) -> int:
        """The storage that a kernel wrote, for a tensor that PyTorch then summed or cast."""
        return self._origins.get(_storage(tensor), _storage(tensor))

    def _custom_op(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self._depth == 0:
            call = OpCall(func, (), {}, places.caller())
            if self._keep_calls:
                call.args, call.kwargs = tree_map_only(Tensor, _kept, (args, kwargs))
            self.calls.append(call)
            self._launches_before_op = len(self.launches)
        self._depth += 1
        try:
            if not any(isinstance(leaf, Tensor) for leaf in tree_leaves((args, kwargs))):
                return func(*args, **kwargs)
            return redispatched(self, func, args, kwargs)
        finally:
            self._depth -= 1

    def _launch(self, launch: Launch) -> Any:
        seen = SeenLaunch(
            launch.name,
            launch.definition,
            launch.site,
            {name: repr(value) for name, value in launch.constants.items()},
            inside_op=self._depth > 0,
            in_backward=_is_in_backward(),
            adds_atomically="atomic_add" in launch.kernel.fn.__code__.co_names,
            manages_shared_memory=not launch.interpreted and launch.kernel.is_gluon(),
            function=launch.kernel.fn,
            storages={n: _storage(v) for n, v in tensors_among(launch.arguments).items()},
            known={n: None for n, v in launch.arguments.items() if v is None} | launch.constants,
        )
        self._noted(seen)
        try:
            with self._busy():
                result = launch.proceed()
            if not launch.interpreted:
                # Waiting here pins a fault or a hang on this kernel, not on a later line.
                watchdog.progress(seen.definition)
                torch.cuda.synchronize()
                watchdog.progress()
        except Exception as error:
            vars(error)["failed_launch"] = seen
            raise
        return result

    def _noted(self, seen: SeenLaunch) -> SeenLaunch:
        if seen.inside_op and len(self.launches) == self._launches_before_op:
            self.calls[-1].site = seen.site or self.calls[-1].site
        self.launches.append(seen)
        if self.before_launch:
            self.before_launch(seen)
        return seen


def redispatched(mode: TorchDispatchMode, op: Any, args: Any, kwargs: Any) -> Any:
    """Calls a custom op's backend straight, which keeps `mode` on inside the op."""
    devices = (getattr(leaf, "device", leaf) for leaf in tree_leaves((args, kwargs)))
    on_gpu = any(isinstance(each, torch.device) and each.type == "cuda" for each in devices)
    key = getattr(torch._C.DispatchKey, "CUDA" if on_gpu else "CPU")
    with mode:
        return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _kept(tensor: Tensor) -> Tensor:
    return copy_of(tensor).requires_grad_(tensor.requires_grad)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
