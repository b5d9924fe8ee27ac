"""Memory that a step leaves alive. A step is a forward and a backward, on fresh copies."""

import gc
import time

from kvet_workers.harness.faults import Fault
from kvet_workers.harness.hooks import lifetimes
from kvet_workers.harness.hooks.lifetimes import Allocation, Lifetimes
from kvet_workers.harness.modes.causes import explain
from kvet_workers.harness.trial import Trial

# A cache also grows with each step, until it is full. The usual ones hold up to 256 entries.
LEAST_STEPS, MOST_STEPS = 12, 260
PATIENCE_S = 10.0


def run(trial: Trial) -> None:
    with trial.pace.kept():
        first = trial.run()  # it may compile, tune, and make tables that are meant to stay
        if misses := trial.misses(first):
            raise explain(trial, first, misses, None)
    del first
    with lifetimes.uncollected():
        gc.collect(0)
        step = _step(trial)
        if not _alive(step):
            return
        lifetimes.break_others_cycles()
        if not (held := _alive(step)):
            return
        gc.collect()
        if freed := [allocation for allocation in held if not allocation.is_alive]:
            trial.record.faults.append(_cycle(freed))
        if kept := _alive(step):
            _require_an_end(trial, kept)


def _step(trial: Trial) -> list[Allocation]:
    run, observer = trial.prepare(), Lifetimes()
    for name, tensor in run.given.items():
        observer.follow(tensor, name)
    trial.backward(trial.forward(run, observer=observer), observer)
    for tensor in run.given_incoming.values():
        observer.follow(tensor, "grad")
    return list(observer.followed.values())


def _require_an_end(trial: Trial, kept: list[Allocation]) -> None:
    """Raises if more is alive after every step than before it."""
    deadline, steps = time.process_time() + PATIENCE_S, 1
    while steps < LEAST_STEPS or (steps < MOST_STEPS and time.process_time() < deadline):
        before, step = len(kept), _step(trial)
        gc.collect(1)  # a full collection is slow, so it comes only at the end
        kept, steps = _alive([*kept, *step]), steps + 1
        if len(kept) <= before:
            return
    gc.collect()
    if len(_alive(kept)) == len(kept) and (last := _alive(step)):
        message = (
            f"each step leaves {_told(last)} alive, which `gc.collect()` does not free: "
            f"{len(kept):,} tensors after {steps} identical steps"
        )
        hint = "Something that outlives the call keeps them, such as a list or an unbounded cache."
        raise _fault(last, message, hint)


def _cycle(freed: list[Allocation]) -> Fault:
    message = f"a step leaves {_told(freed)} in a reference cycle, until Python's collector runs"
    hint = "Keep tensors with `ctx.save_for_backward`, not as attributes of `ctx`, and in no cycle."
    fault = _fault(freed, message, hint)
    fault.severity = "warning"
    return fault


def _fault(alive: list[Allocation], message: str, hint: str) -> Fault:
    chief = max(alive, key=lambda allocation: (allocation.place is not None, allocation.size))
    return Fault("leak", message, argument=chief.argument, location=chief.place, hint=hint)


def _told(alive: list[Allocation]) -> str:
    inputs = [f"`{allocation.argument}`" for allocation in alive if allocation.argument]
    size = f"{sum(allocation.size for allocation in alive):,} bytes"
    count = f"{len(alive)} tensor{'s' * (len(alive) != 1)}"
    return f"{count} ({size}{', with ' * bool(inputs)}{', '.join(inputs)})"


def _alive(allocations: list[Allocation]) -> list[Allocation]:
    return [allocation for allocation in allocations if allocation.is_alive]
