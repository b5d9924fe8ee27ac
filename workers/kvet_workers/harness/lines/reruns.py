"""Runs one case again and again, behind the fence, and says whether it has come out right."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kvet_workers.harness import places
from kvet_workers.harness.faults import BadInput, Fault, Skip
from kvet_workers.harness.hooks.launches import Launch, interpreter_in_charge
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.lines import noting
from kvet_workers.harness.lines.fence import Abandoned, Clock, Fence, OutOfTime
from kvet_workers.harness.lines.functions import Function
from kvet_workers.harness.lines.leads import Line
from kvet_workers.harness.numerics.oracle import Key, Miss, Oracle
from kvet_workers.harness.places import Place
from kvet_workers.harness.trial import Run, Trial

# No second look at the rounding forgives an error of this many allowances.
FAR_OFF = 8

Launcher = Callable[[Callable[[], None]], None]  # decides what becomes of a launch


@dataclass
class PlainLaunch:
    site: Place | None
    in_backward: bool
    seconds: float
    writes: dict[int, bytes]  # what it left in each tensor that it changed


class _Unforgiving(Observer):
    """Many edits raise, and to say where and why would take longer than the run did."""

    @contextmanager
    def watching(self, note: Callable[[Launch], None]) -> Iterator[None]:
        try:
            with super().watching(lambda launch: None):
                yield
        except (Fault, Skip, BadInput):
            raise
        except Exception as error:
            raise Abandoned from error


class Reruns:
    def __init__(self, trial: Trial, clock: Clock, backward: bool) -> None:
        """Without `backward`, only the outputs are computed and judged."""
        self.trial, self.clock, self.backward = trial, clock, backward
        self.functions: list[Function] = []
        self.launches: list[PlainLaunch] = []
        self.misses: list[Miss] = []
        self.strays: dict[Line, str] = {}
        self.tolerated: set[Line] = set()  # where a load strays to no effect
        self.fence = Fence(clock)
        self._most_steps = float("inf")
        self._oracle: Oracle | None = None

    def look(self) -> None:
        """Runs the candidate as it is, and notes what it does."""
        for _ in range(2):  # a run that autotunes has more launches than later ones
            tuned = len(self.trial.record.tuning.choices)
            self.functions, self.launches, self.fence = [], [], Fence(self.clock)
            noted = noting.noted(self.functions, lambda: len(self.launches))
            run = self._run(self.fence, self._record, noted)
            if len(self.trial.record.tuning.choices) == tuned:
                break
        self.strays = self.fence.strays
        self._most_steps = 4 * self.fence.steps + 200
        self.misses = self._misses(run)

    def watched(self, watching: AbstractContextManager[Any]) -> Run:
        """Another run of the candidate as it is."""
        return self._run(Fence(self.clock), lambda execute: execute(), watching)

    def is_right(self, change: AbstractContextManager[Any], within: Function | None = None) -> bool:
        """A change `within` one function is spared the launches that it cannot affect."""
        self.clock.check()
        self.fence = Fence(self.clock, self.tolerated, self._most_steps)
        launcher = (
            self._only_where_needed(within)
            if within and not within.is_host
            else lambda execute: execute()
        )
        try:
            run = self._run(self.fence, launcher, change, _Unforgiving())
            return not self._is_far_off(run) and not self._misses(run)
        except OutOfTime:
            raise
        except (Fault, Skip):
            return False

    @cached_property
    def is_right_as_it_is(self) -> bool:
        return self.is_right(nullcontext())

    @property
    def scalars(self) -> dict[str, float]:
        """The op's arguments that are plain floats."""
        return {n: value for n, value in self.trial.arguments.tree.items() if type(value) is float}

    def tensor_of(self, run: Run, key: Key) -> Tensor:
        """The candidate's own, not a copy."""
        outputs = {self.trial.expectation.keys[index]: t for index, t in run.outputs.items()}
        return outputs.get(key, run.results[key])

    def _run(
        self,
        fence: Fence,
        launcher: Launcher,
        change: AbstractContextManager[Any],
        observer: Observer | None = None,
    ) -> Run:
        trial, observer = self.trial, observer or Observer()
        run = trial.prepare()
        with self._fenced(fence, launcher, run), change, torch.random.fork_rng([]):
            torch.default_generator.manual_seed(run.seed)
            trial.forward(run, observer=observer)
            return trial.backward(run, observer) if self.backward else run

    @contextmanager
    def _fenced(self, fence: Fence, launcher: Launcher, run: Run) -> Iterator[None]:
        interpreter = interpreter_in_charge()
        execute = interpreter.execute

        def fenced(kernel: Any, arguments: dict[str, Any], *rest: Any) -> None:
            # A kernel may reach an input through a table of pointers.
            fence.enclose([*arguments.values(), *run.given.values()])
            launcher(lambda: execute(kernel, arguments, *rest))

        with (
            patched(interpreter, execute=fenced),
            patched(interpreter.front_end, check=lambda *_: None),  # it has compiled before
            fence.standing(),
        ):
            yield

    def _misses(self, run: Run) -> list[Miss]:
        run.oracle = self._oracle
        # Judging may call the candidate.
        with self._fenced(Fence(self.clock), lambda execute: execute(), run):
            misses = self.trial.misses(run)
        self._oracle = run.oracle
        return misses

    def _is_far_off(self, run: Run) -> bool:
        """Much quicker than the oracle, which reruns the reference before it gives up."""
        for miss in [] if self.trial.expectation.is_random else self.misses:
            got = run.results.get(miss.key)
            if got is None or got.shape != miss.exact.shape:
                continue
            near = (got.double() - miss.exact).abs() <= FAR_OFF * miss.allowance
            if bool((miss.wrong & miss.exact.isfinite() & ~near).any()):
                return True
            if torch.equal(got.double(), miss.got):
                return True
        return False

    def _record(self, execute: Callable[[], None]) -> None:
        before, started = self.fence.contents(), time.thread_time()
        execute()
        in_backward = torch._C._current_graph_task_id() != -1
        seconds = time.thread_time() - started
        self.launches.append(
            PlainLaunch(places.caller(), in_backward, seconds, self._since(before))
        )

    def _since(self, before: list[bytes]) -> dict[int, bytes]:
        return {at: now for at, now in enumerate(self.fence.contents()) if now != before[at]}

    def _only_where_needed(self, function: Function) -> Launcher:
        """Until a launch writes something new, those without `function` write what they did."""
        plain = enumerate(self.launches)
        is_as_before = bool(self.misses)  # else a stray is the fault, and every launch must show

        def launch(execute: Callable[[], None]) -> None:
            nonlocal is_as_before
            index, known = next(plain, (0, None))
            if not (is_as_before and known):
                execute()
            elif index not in function.launches:
                self.fence.restore(known.writes)
            else:
                before = self.fence.contents()
                execute()
                is_as_before = self._since(before) == known.writes
                if is_as_before and index == max(function.launches):
                    raise Abandoned

        return launch
