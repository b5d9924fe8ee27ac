"""`torch.compile(fullgraph=True)`, forward and backward, with the mode's backend."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import torch

from kvet_workers.harness.faults import Fault
from kvet_workers.harness.hooks import compiling
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.modes import traceability
from kvet_workers.harness.trial import Trial

_BACKENDS = {"dynamo": "eager", "aot_eager": "aot_eager", "inductor": "inductor"}
# Sound code compiles twice: for the first size, then for any size. A guard may add one more.
SIZES, TOO_MANY = 5, 4


def run(trial: Trial) -> None:
    # Every backend sees the same guards, so the cheapest one counts compilations over sizes.
    others = list(islice(trial.neighbours(), SIZES - 1))
    if len(others) + 1 == SIZES and not trial.heavy:
        _count_triton_compilations(trial, others)
    traceability.require(trial)
    with compiling.never_compiled(trial.call.invoke) as invoke:
        _compile_and_verify(trial, others, invoke)


def _compile_and_verify(trial: Trial, others: list[Trial], invoke: Callable[..., Any]) -> None:
    backend, graphs = _BACKENDS[trial.mode], []
    tracer = f"torch.compile with backend {backend!r}"

    def counting(graph: Any, examples: Any) -> Any:
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, examples)

    compiled = torch.compile(invoke, fullgraph=True, backend=counting)
    function = trial.expectation.function(trial.call, compiled)
    calls = 1 if trial.heavy else 2
    for variant in range(calls):
        trial.verify(trial.run(function, variant, tracer=tracer), f" under {tracer}")
    for other in others if not trial.heavy else []:
        other.differentiates = trial.differentiates
        function = other.expectation.function(other.call, compiled)
        other.verify(other.run(function, tracer=tracer), f" on {other.case.shape} under {tracer}")
        calls += 1
    trial.record.note(f"compilations: {len(graphs)} in {calls} calls")
    if len(graphs) >= min(TOO_MANY, calls) > 1:
        message = f"torch.compile compiled it {len(graphs)} times in {calls} calls"
        trial.record.faults.append(Fault("recompilation", message, "warning"))


def _count_triton_compilations(trial: Trial, others: list[Trial]) -> None:
    observers = [Observer() for _ in range(SIZES)]
    for each, observer in zip((trial, *others), observers, strict=True):
        try:
            each.run(observer=observer)
        except Fault as stopped:
            if each is trial or stopped.kind != "refused":
                raise
            others.clear()  # it takes only some sizes, so the others say nothing
            return
    # A kernel's first launch has the same configuration on each size, autotuned or not.
    firsts = [{seen.name: seen for seen in reversed(o.launches)} for o in observers]
    for name, launch in firsts[0].items():
        for constant in launch.constants:
            if len({first[name].constants[constant] for first in firsts if name in first}) == SIZES:
                message = (
                    f"`{name}` is compiled again for every number of rows, "
                    f"because `{constant}` is a constexpr that follows it"
                )
                fault = Fault("recompilation", message, "warning", constant, launch.definition)
                fault.launch, fault.hint = launch.site, "Pass it as a plain argument."
                trial.record.faults.append(fault)
