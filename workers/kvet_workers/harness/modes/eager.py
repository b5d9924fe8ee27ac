"""Plain calls: right numbers, untouched inputs, and nothing left over from one call to the next."""

from contextlib import suppress
from dataclasses import replace

import torch

from kvet_workers.harness import judging
from kvet_workers.harness.faults import BadInput, Fault, Rejected
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.modes import determinism, differences, invariance
from kvet_workers.harness.modes.causes import explain, writer_of
from kvet_workers.harness.numerics.mismatch import describe
from kvet_workers.harness.numerics.oracle import NARROW_MISS, Key, Miss
from kvet_workers.harness.numerics.random_oracle import RandomOracle
from kvet_workers.harness.places import Place
from kvet_workers.harness.problems import weakness
from kvet_workers.harness.problems.subject import Solution
from kvet_workers.harness.trial import Run, Trial

_INCOMING = "the incoming gradient"


def run(trial: Trial) -> None:
    is_example = trial.case.id == trial.check.example.id
    if isinstance(trial.subject, Solution) and is_example and not trial.expectation.is_random:
        trial.record.faults += weakness.warnings(trial.subject, trial)
    with trial.pace.kept():
        _check_calls(trial)


def _check_calls(trial: Trial) -> None:
    observer = Observer()
    first = trial.forward(trial.prepare(), observer=observer)
    changed = _check_inputs(trial, first, observer, "forward", [])
    _check_aliasing(trial, first, changed)
    trial.backward(first, observer)
    changed += _check_inputs(trial, first, observer, "backward", changed)
    changed += _check_backward_writes(trial, first, observer)
    if misses := trial.misses(first):
        fault = explain(trial, first, misses, observer)
        fault.hint = fault.hint or _unfilled_buffer(trial, misses[0].got)
        raise fault
    if trial.assignment.op.reference:
        judging.measure(trial, first)
    elif not trial.heavy:
        differences.check(trial, first)
    if trial.assignment.batch_invariant and not trial.check.heavy:
        invariance.check(trial, first, observer)
    if not trial.heavy:
        if trial.assignment.every_configuration or trial.case.every_configuration:
            _check_other_configurations(trial, first)
        if len(first.incoming) > 1:
            _check_unused_outputs(trial, first)
        _check_later_calls(trial, first, observer, intact=not changed)
        _check_all_zeros(trial)
    if trial.assignment.deterministic and not trial.check.heavy:
        determinism.check(trial)


def _unfilled_buffer(trial: Trial, got: torch.Tensor) -> str | None:
    given = trial.arguments.tensors
    names = (name for name in trial.arguments.scratch if given[name].isnan().any())
    name = next(names, None) if got.isnan().any() else None
    return name and f"The problem only allocates `{name}`, which here starts as NaN."


def _check_inputs(
    trial: Trial, run: Run, observer: Observer, phase: str, known: list[str]
) -> list[str]:
    changed = [
        name
        for name, original in run.inputs.items()
        if name not in known and not tensors.same_bits(run.given[name], original)
    ]
    # A problem declares nothing, so its solution may write what its reference does.
    offered = [*trial.arguments.scratch, *trial.expectation.scribbled]
    forbidden = [name for name in changed if not (trial.assignment.problem and name in offered)]
    if mistake := trial.expectation.undeclared(forbidden):
        raise BadInput(mistake)
    for name in forbidden:
        _report_write(trial, observer, phase, name, f"the input `{name}`", run.given[name])
    return changed


def _check_aliasing(trial: Trial, run: Run, changed: list[str]) -> None:
    for index, output in run.outputs.items():
        for name, tensor in run.given.items():
            shared = output.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
            expected = (
                name in (*changed, *trial.arguments.scratch) or index in trial.expectation.aliases
            )
            if shared and output.numel() and not expected:
                message = f"{trial.expectation.keys[index]} shares its memory with `{name}`"
                trial.record.faults.append(Fault("aliased_output", message, argument=name))


def _check_backward_writes(trial: Trial, run: Run, observer: Observer) -> list[str]:
    changed = []
    for index, original in run.incoming.items():
        given = run.given_incoming[index]
        if not trial.assignment.overwrites_grad and not tensors.same_bits(given, original):
            _report_write(trial, observer, "backward", "grad", _INCOMING, given)
    for key in _changed_outputs(trial, run) if run.incoming and not trial.call.written else []:
        if not any(fault.kind == "input_mutated" for fault in trial.record.faults):
            _report_write(trial, observer, "backward", key.name, str(key), None)
        changed.append(key.name)
    return changed


def _changed_outputs(trial: Trial, run: Run) -> list[Key]:
    keys = trial.expectation.keys
    return [
        keys[index]
        for index, output in run.outputs.items()
        if not tensors.same_bits(output.detach().clone(), run.results[keys[index]])
    ]


def _report_write(
    trial: Trial, observer: Observer, phase: str, argument: str, what: str, tensor: object
) -> None:
    fault = Fault("input_mutated", f"{phase} overwrites {what}", argument=argument)
    fault.location, fault.launch = observer.writer_of(tensor, in_backward=phase == "backward")
    if what == _INCOMING:
        fault.hint = (
            "Autograd may hand the same gradient to other nodes. "
            "If callers know of this, declare `overwrites_grad = true` in kvet.toml."
        )
    trial.record.faults.append(fault)


def _check_other_configurations(trial: Trial, first: Run) -> None:
    """Another card, or other noise in the timings, may make any of them the winner."""
    for choice in [choice for choice in trial.record.tuning.choices if not choice.won]:
        when = f" when `{choice.function.__name__}` runs with {choice.label},"
        with choice.forced():
            observer = Observer()
            other = trial.run(observer=observer)
            other.oracle = first.oracle
            if misses := trial.misses(other):
                raise explain(trial, other, misses, observer, when)


def _check_unused_outputs(trial: Trial, first: Run) -> None:
    """A model may use only the first output, as its last layer does with a residual."""
    run, used = trial.forward(trial.prepare()), min(first.incoming)
    trial.add_incoming(run, {used: run.outputs[used]})
    when = f" when only {trial.expectation.keys[used]} is used"
    try:
        with trial.blaming():
            gradients = trial.gradients(run)
    except Fault as raised:
        raised.hint = raised.hint or f"This happens{when}."
        raise
    # An input that only the other outputs depend on gets none.
    pairs = zip(run.trained.values(), gradients, strict=True)
    trial.keep_gradients(run, [torch.zeros_like(t) if g is None else g for t, g in pairs])
    if misses := trial.misses(run):
        fault = describe(misses, f"{when},")
        fault.location = trial.author(run)
        raise fault


def _check_later_calls(trial: Trial, first: Run, observer: Observer, intact: bool) -> None:
    """These run unobserved, exactly as they would in a model."""
    second = trial.forward(trial.prepare(variant=1))
    if intact and (keys := _changed_outputs(trial, first)):
        raise _overwritten(keys[0], *writer_of(trial, first, keys[0], observer))
    stores = {key: writer_of(trial, first, key, observer) for key in first.results}
    if first.incoming and not trial.call.written:
        if intact:
            _check_second_backward(trial, first, observer)
        else:
            trial.record.note("not checked: a second backward, as the first overwrites its inputs")
    inputs = set(map(tensors.memory_of, first.given.values()))
    gradients = {
        key: tensor.clone()
        for key, tensor in first.results.items()
        if key.role == "gradient" and tensors.memory_of(tensor) not in inputs
    }
    # New values at old addresses expose a result that is cached by address.
    tensors.overwrite(first.given, second.inputs)
    again = trial.backward(trial.forward(Run(second.seed, second.inputs, first.given)))
    if misses := trial.misses(again) or trial.misses(again, second.results):
        raise explain(trial, again, misses, None, " in a second call, on new values,")
    for key, gradient in gradients.items():
        if not tensors.same_values(gradient, first.results[key]):
            raise _overwritten(key, *stores[key])
    if isinstance(again.oracle, RandomOracle) and again.oracle.saw_the_mask_of(first.oracle):
        trial.record.faults.append(_same_mask(stores[next(iter(stores))][1]))


def _same_mask(launch: Place | None) -> Fault:
    """Only a warning, as the seed may be an argument."""
    return Fault(
        "wrong_output",
        "a second call drops the same elements as the first",
        severity="warning",
        location=launch,
        hint="Unless callers pass the seed, draw a new one in each call.",
    )


def _overwritten(key: Key, store: Place | None, launch: Place | None) -> Fault:
    return Fault(
        "wrong_output" if key.role == "output" else "wrong_gradient",
        f"a second call overwrites {key} of the first",
        argument=key.name,
        location=store,
        launch=launch,
        hint="Each call must return memory of its own: callers keep earlier results.",
    )


def _check_all_zeros(trial: Trial) -> None:
    """Rows of zeros leave no block, and no tensor, whose scale is zero."""
    inputs = trial.case.inputs
    if not (
        some := {n: tensor for n, tensor in inputs.items() if tensor and tensor.values == "zeros"}
    ):
        return
    blank = {name: replace(tensor, values=tensors.ALL_ZEROS) for name, tensor in some.items()}
    other, observer = trial.on(replace(trial.case, inputs=inputs | blank)), Observer()
    with trial.record.aside(), suppress(Rejected):
        run = other.run(observer=observer)
        if misses := other.misses(run):
            raise explain(other, run, misses, observer, f" when `{min(blank)}` is all zeros,")


def _check_second_backward(trial: Trial, run: Run, observer: Observer) -> None:
    try:
        trial.backward(run)
    except Fault as fault:
        if fault.kind not in ("exception", "refused"):
            raise
        trial.record.note(f"backward cannot run twice on one graph: {fault.message}")
    else:
        if misses := trial.misses(run):
            if _may_be_the_order_of_atomics(misses, observer):
                raise explain(trial, run, misses, None)
            stale = describe(misses, " in a second backward")
            stale.kind, stale.location = "input_mutated", trial.author(run)
            stale.hint = "Backward, or a later forward, overwrites something that forward saved."
            raise stale


def _may_be_the_order_of_atomics(misses: list[Miss], observer: Observer) -> bool:
    """Then the first backward was right by luck, and nothing need have been overwritten."""
    is_narrow = all(miss.excess.max() <= NARROW_MISS for miss in misses)
    return is_narrow and any(k.adds_atomically and k.in_backward for k in observer.launches)
