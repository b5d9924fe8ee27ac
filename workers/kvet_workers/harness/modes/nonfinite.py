"""Infinities and NaNs that the op's inputs do not bring, wherever the reference is unharmed.

The kernel's callers may never pass such values, so what they show is a warning.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kvet_workers.harness.candidate import kernel_source
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.inputs import nonfinite, tensors
from kvet_workers.harness.inputs.tensors import Tensors
from kvet_workers.harness.modes.causes import explain, writer_of
from kvet_workers.harness.numerics.float64 import is_discrete
from kvet_workers.harness.numerics.mismatch import describe
from kvet_workers.harness.numerics.oracle import Key, Results
from kvet_workers.harness.trial import Run, Trial

MOST_INPUTS = 8
# A comparison is false of NaN, so a reference may read an element and be unharmed by one there.
_FILLERS = (math.nan, 1e4, -1e4)


@dataclass
class Probe:
    name: str
    inputs: Tensors
    exact: Results
    when: str
    hint: str
    is_unread: bool = False


def run(trial: Trial) -> None:
    with trial.pace.kept():
        observer = Observer()
        plain = trial.run(observer=observer)
        if misses := trial.misses(plain):
            raise explain(trial, plain, misses, observer)
        if trial.expectation.is_random:
            return
        for probe in [*_unread(trial, plain), *_harmless(trial, plain)]:
            with trial.record.aside():
                fault = _fault(trial, plain, probe)
            if fault:
                trial.record.faults.append(replace(fault, severity="warning", hint=probe.hint))
                break


def _fault(trial: Trial, plain: Run, probe: Probe) -> Fault | None:
    given, observer = tensors.copies_of(probe.inputs), Observer()
    for name in plain.trained:
        given[name].requires_grad_()
    run = Run(plain.seed, probe.inputs, given)
    try:
        trial.backward(trial.forward(run, observer=observer), observer)
    except Fault as raised:
        if raised.kind == "refused":  # a kernel may well check its inputs
            return None
        if raised.kind != "exception":
            raise
        return replace(raised, message=f"{raised.message}{probe.when.rstrip(',')}")
    judged = {key: got for key, got in run.results.items() if not _has_nan(probe.exact.get(key))}
    misses = trial.misses(run, judged)
    misses = [replace(miss, wrong=miss.wrong & miss.exact.isfinite()) for miss in misses]
    if not (misses := [miss for miss in misses if miss.wrong.any()]):
        return None
    fault, key = describe(misses, probe.when), misses[0].key
    fault.location, fault.launch = writer_of(trial, run, key, observer)
    for launch in (seen for seen in observer.launches if probe.is_unread and seen.function):
        at = given[probe.name].untyped_storage().data_ptr()
        names = [name for name, storage in launch.storages.items() if storage == at]
        if load := kernel_source.load_from(launch.function, names, launch.known):
            fault.location, fault.launch = load, launch.site
            break
    return fault


def _harmless(trial: Trial, plain: Run) -> Iterator[Probe]:
    """Each non-finite value that an input can hold with no NaN in the reference's outputs."""
    for name in _floats(plain):
        generator = tensors.generator_for(trial.device, plain.seed, name)
        places = nonfinite.places(plain.inputs[name], generator)
        for value in (-math.inf, math.inf, math.nan) if places.any() else ():
            inputs = _filled(plain.inputs, name, places, value)
            if not (outputs := _exact(trial, plain, inputs, backward=False)):
                continue
            if not any(map(_has_nan, outputs.values())) and any(map(_has_finite, outputs.values())):
                declared = (
                    f"mix it into `{name}` in the input function"
                    if trial.assignment.op.function
                    else f"give `{name}` `special = {value}`"
                )
                hint = f"The reference stays finite. If callers pass {value}, {declared}."
                when = f" when `{name}` holds {value}, scattered and in runs,"
                yield Probe(name, inputs, _exact(trial, plain, inputs), when, hint)


def _unread(trial: Trial, plain: Run) -> Iterator[Probe]:
    """NaN in the elements that no output of the reference depends on."""
    usual = _exact(trial, plain, plain.inputs, backward=False)
    for name, places in _without_gradient(trial, plain).items():
        trials = (_filled(plain.inputs, name, places, value) for value in _FILLERS)
        answers = (_exact(trial, plain, inputs, backward=False) for inputs in trials)
        if places.any() and usual and all(_same(usual, answer) for answer in answers):
            inputs = _filled(plain.inputs, name, places, math.nan)
            when = f" when `{name}` holds NaN where the reference does not read it,"
            hint = "Mask the load: an unused element may hold anything, and 0 times NaN is NaN."
            yield Probe(name, inputs, _exact(trial, plain, inputs), when, hint, is_unread=True)


def _without_gradient(trial: Trial, plain: Run) -> Tensors:
    """For each float input, the elements that a small change of makes no difference."""
    names, keys = _floats(plain), trial.expectation.keys
    with suppress(Skip):
        generator = tensors.generator_for(trial.device, plain.seed, "unread")
        incoming = {
            index: tensors.floats(output.shape, torch.float32, "normal", generator)
            for index, output in plain.outputs.items()
            if not is_discrete(output.dtype) and keys[index] in plain.results
        }
        exact = trial.expectation.reference_call(plain.inputs, incoming, names).exact()
        return {name: exact[key] == 0 for name in names if (key := Key("gradient", name)) in exact}
    return {}


def _floats(plain: Run) -> list[str]:
    """Those that can be filled element by element."""
    names = [
        name
        for name, tensor in plain.inputs.items()
        if not is_discrete(tensor.dtype) and tensor.numel() and 0 not in tensor.stride()
    ]
    return names[:MOST_INPUTS]


def _filled(inputs: Tensors, name: str, places: Tensor, value: float) -> Tensors:
    copies = tensors.copies_of(inputs)
    copies[name].masked_fill_(places, value)
    return copies


def _exact(trial: Trial, plain: Run, inputs: Tensors, backward: bool = True) -> Results:
    """Empty if the reference turns these inputs down."""
    incoming = plain.incoming if backward else {}
    with suppress(Skip):
        return trial.expectation.reference_call(inputs, incoming, [*plain.trained]).exact()
    return {}


def _same(first: Results, second: Results) -> bool:
    return bool(second) and all(tensors.same_values(t, second[key]) for key, t in first.items())


def _has_nan(tensor: Tensor | None) -> bool:
    return tensor is None or bool(tensor.double().isnan().any())


def _has_finite(tensor: Tensor) -> bool:
    return bool(tensor.double().isfinite().any())
