"""Holds each Triton launch of this process to its arguments, and keeps a journal of them."""

import dataclasses
import json
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from kvet_workers.harness import places
from kvet_workers.harness.bounds.checker import Checker
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.hooks import manager
from kvet_workers.harness.hooks.autotuning import Tuning
from kvet_workers.harness.hooks.launches import Launch, helpers_of, intercepting
from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.hooks.users_view import torch_as_a_plain_module
from kvet_workers.harness.program import nans
from kvet_workers.harness.program.op_calls import OpCalls
from kvet_workers.harness.program.repeats import Repeats
from kvet_workers.watch_orders import WatchOrders

_COMPILED = "not checked: Inductor's own kernels, as `torch.compile` is made to run eagerly"
_for_good = ExitStack()


def start(_torch: object) -> None:
    """Once torch is imported, until the process ends."""
    if not hasattr(JITFunction, "kvet_watcher") and (orders := WatchOrders.given()):
        JITFunction.kvet_watcher = watcher = Watcher(orders)
        _for_good.enter_context(watcher.watching())


class Watcher:
    def __init__(self, orders: WatchOrders) -> None:
        self._orders, self._checker, self._tuning = orders, Checker(), Tuning()
        self._calls = OpCalls(orders.device, self._tell, orders.records)
        self._repeats = Repeats()
        self._told: set[str] = set()
        self._kernels: set[object] = set()
        # The interpreter and the guard patch Triton for the length of a launch.
        self._one_launch = threading.RLock()

    @contextmanager
    def watching(self) -> Iterator[None]:
        orders = self._orders
        with (
            places.in_authors_process(),
            manager.standing(orders.device),
            self._tuning.brief(orders.device, cold=False),
            self._calls.followed(),
            self._definitions_noted(),
            self._eager(),
            nans.fresh_memory(orders.poisons) if orders.seeks_nans else nullcontext(),
            intercepting(self._launch),
        ):
            yield

    def _launch(self, launch: Launch) -> Any:
        with self._one_launch, self._calls.launching():
            self._note_use(launch)
            try:
                if self._orders.seeks_nans:
                    with torch_as_a_plain_module():
                        return nans.launch_watched(launch, self._checked)
                return self._checked(launch)
            except Fault as fault:
                raise self._stopped_by(fault) from None
            finally:
                self._tuning.choices.clear()
                self._tuning.used.clear()

    def _checked(self, launch: Launch) -> Any:
        if self._repeats.is_safe(launch):
            return launch.proceed()
        checker = self._checker = Checker(after=self._checker)
        try:
            result = checker.launch(launch)
        finally:
            for gap in checker.not_checked:
                self._tell("gap", text=gap)
        if checker.guarded and not checker.dropped:
            self._repeats.note_clean(launch)
        return result

    def _stopped_by(self, fault: Fault) -> BaseException:
        frames = reversed(list(traceback.walk_stack(sys._getframe())))
        stack = (places.place(frame.f_code.co_filename, line) for frame, line in frames)
        self._tell(
            "fault",
            once=False,
            finding=vars(fault) | {"mode": "bounds" if fault.kind == "out_of_bounds" else "nans"},
            stack=list(filter(None, stack)),
            rank=os.environ.get("RANK"),
            test=os.environ.get("PYTEST_CURRENT_TEST"),
            # Its floats are not saved, and a NaN depends on them.
            call=self._calls.around() if fault.kind == "out_of_bounds" else None,
        )
        return AssertionError(str(fault)) if self._orders.in_tests else SystemExit(1)

    def _note_use(self, launch: Launch) -> None:
        if launch.kernel.fn not in self._kernels:
            self._kernels.add(launch.kernel.fn)
            self._note_kernel(launch.kernel.fn, "launched")
            for helper in helpers_of(launch):
                self._note_kernel(helper, "called")

    def _note_kernel(self, function: Any, use: str) -> None:
        if place := places.definition(function):
            self._tell("kernel", name=function.__name__, location=place, use=use)

    @contextmanager
    def _definitions_noted(self) -> Iterator[None]:
        def noting(original: Any) -> Any:
            def define(kernel: Any, fn: Any, *args: Any, **kwargs: Any) -> None:
                original(kernel, fn, *args, **kwargs)
                self._note_kernel(fn, "never")

            return define

        with (
            patched(JITFunction, __init__=noting(JITFunction.__init__)),
            patched(InterpretedFunction, __init__=noting(InterpretedFunction.__init__)),
        ):
            yield

    @contextmanager
    def _eager(self) -> Iterator[None]:
        """Inductor would launch its own copy of a kernel, past the guard."""
        original = torch.compile

        def compile_(*args: Any, **kwargs: Any) -> Any:
            self._tell("gap", text=_COMPILED)
            return original(*args, **kwargs)

        with torch.compiler.set_stance("force_eager"), patched(torch, compile=compile_):
            yield

    def _tell(self, event: str, once: bool = True, **fields: Any) -> None:
        """In one write, so that processes do not mix their lines, and a crash loses none."""
        line = json.dumps({"event": event, **fields}, default=dataclasses.asdict) + "\n"
        if line not in self._told:
            self._told.update([line] * once)
            with Path(self._orders.journal).open("ab", buffering=0) as journal:
                journal.write(line.encode())
