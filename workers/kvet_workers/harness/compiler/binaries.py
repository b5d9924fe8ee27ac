"""Has a fork put each new binary in Triton's cache, where the launch then finds it.

Whatever else goes wrong in the fork goes wrong again in the launch, which reports it as usual.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton.language as tl
from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.runtime.cache import get_cache_key
from triton.runtime.driver import driver
from triton.runtime.jit import JITFunction

from kvet_workers.harness import places
from kvet_workers.harness.compiler.forks import Work
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks.launches import Launch
from kvet_workers.harness.hooks.patching import patched

# Of a block's elements. Compile time grows faster than this number.
CHEAP_PER_THREAD = 64
# A greater constant in a kernel with a `static_range` may be a size that it unrolls.
_GREATEST_UNROLLED = 4096
# For any other binary. What makes that one slow is likely to hold on every case.
_PATIENCE = 6

_run = JITFunction.run  # as it is before anything intercepts it

Announce = Callable[[str | None], None]


@dataclass(frozen=True)
class Binary:
    function: Callable[..., Any]
    label: str
    per_thread: float
    may_unroll_a_size: bool

    @property
    def is_wide(self) -> bool:
        return self.per_thread > CHEAP_PER_THREAD

    def __str__(self) -> str:
        return f"`{self.function.__name__}` with {self.label}"


class NotYet(Exception):
    """Its binary is not there, and nothing was launched."""


class Costly(Exception):
    """It would take long to compile, and was not begun."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary


class Missing(Skip):
    """A launch's binary is not to be had. That ends the check, even if the candidate catches it."""

    is_forgone = False  # by the harness, which says so and goes on


class TooSlow(Missing):
    def __init__(self, binary: Binary, limit_s: int) -> None:
        super().__init__(f"{binary} takes more than {limit_s} s to compile")
        self.binary, self.limit_s = binary, limit_s

    def warning(self) -> Fault:
        cure = "Limit the block and loop over it, or give it more warps"
        if self.binary.may_unroll_a_size and not self.binary.is_wide:
            cure = "`static_range` copies its body for each turn, so loop over a size with `range`"
        return Fault(
            "slow_compilation",
            f"{self}, so it was not checked",
            severity="warning",
            location=places.definition(self.binary.function),
            hint=f"Its users wait too. {cure}. "
            "To check it all the same, name the case or run the `deep` suite.",
        )


class Compiler:
    """For one check."""

    def __init__(self) -> None:
        self.too_slow: list[TooSlow] = []
        self.avoided: list[Binary] = []  # as costly, where another configuration would do
        self._waits = self._takes_wide = True

    @contextmanager
    def within(self, limit_s: int, announce: Announce) -> Iterator[None]:
        """`announce` is told of each binary that a launch waits for, and of None after it."""
        original = JITFunction._do_compile
        missing: list[Missing] = []

        def do_compile(kernel: Any, key: Any, *what: Any, **named: Any) -> Any:
            binary, work = _planned(kernel, limit_s, *what[:5])
            state = work.state()
            if state != "ended" and binary.is_wide and not self._takes_wide:
                raise Costly(binary)
            if state != "ended" and not self._waits:
                if limit_s:
                    work.start()
                raise NotYet
            if state != "ended" and not limit_s:
                missing.append(Missing(f"{binary} is not compiled"))
                raise missing[-1]
            if state in ("new", "running"):
                announce(str(binary))
                try:
                    state = work.finish()
                finally:
                    announce(None)
            if state == "stopped":
                missing.append(TooSlow(binary, work.limit_s))
                raise missing[-1]
            return original(kernel, key, *what, **named)

        try:
            with patched(JITFunction, _do_compile=do_compile):
                yield
        finally:
            if ending := next((error for error in missing if not error.is_forgone), None):
                raise ending

    def begin(self, launch: Launch) -> None:
        """Starts on the launch's binary. Whatever goes wrong is for the launch itself to report."""
        with self.not_waiting(), suppress(Exception):
            _run(launch.kernel, *launch.args, grid=None, warmup=True, **launch.kwargs)

    def not_waiting(self) -> AbstractContextManager[None]:
        """A launch that needs a new binary raises `NotYet`."""
        return patched(self, _waits=False)

    def only_cheap(self) -> AbstractContextManager[None]:
        """A launch that needs a new binary may raise `Costly`."""
        return patched(self, _takes_wide=False)

    @property
    def left_out(self) -> list[Binary]:
        return [*(slow.binary for slow in self.too_slow), *self.avoided]


def _planned(
    kernel: Any, limit_s: int, signature: Any, device: Any, constants: Any, options: Any, hints: Any
) -> tuple[Binary, Work]:
    _, _, target, backend, _ = kernel.device_caches[device]
    source = kernel.ASTSource(kernel, signature, constants, hints)
    key = get_cache_key(source, backend, options, get_cache_invalidating_env_vars())

    def build() -> None:
        compiled = kernel.compile(source, target=target, options=vars(options))
        driver.active.launcher_cls(source, compiled.metadata)  # Triton 3.6 compiles that too

    file = Path(knobs.cache.dir, "kernelvet", hashlib.sha256(key.encode()).hexdigest())
    binary = _binary(kernel, constants, options)
    is_slow_by_its_case = binary.is_wide or binary.may_unroll_a_size
    return binary, Work(file, build, limit_s if is_slow_by_its_case else _PATIENCE * limit_s)


def _binary(kernel: Any, constants: dict[tuple[int, ...], Any], options: Any) -> Binary:
    declared = {
        parameter.name: tl.core._unwrap_if_constexpr(constants.get((parameter.num,)))
        for parameter in kernel.params
        if parameter.is_constexpr
    }
    numbers = {name: value for name, value in declared.items() if type(value) is int}
    label = " ".join(f"{n}={v}" for n, v in (numbers | {"num_warps": options.num_warps}).items())
    unrolls = "static_range" in kernel.src and any(n > _GREATEST_UNROLLED for n in numbers.values())
    return Binary(kernel.fn, label, per_thread(declared, options.num_warps), unrolls)


def per_thread(constants: dict[str, Any], warps: int) -> float:
    """Elements of the widest block, going by the constants that are powers of two."""
    sizes = [size for size in constants.values() if type(size) is int and size.bit_count() == 1]
    return max(sizes, default=1) / (32 * warps)
