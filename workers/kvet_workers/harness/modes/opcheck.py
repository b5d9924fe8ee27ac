"""`torch.library.opcheck` on each custom op that the candidate calls, with its real arguments."""

import math

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks import comparisons, errors, registration
from kvet_workers.harness.hooks.dry_run import without_data
from kvet_workers.harness.hooks.observer import Observer, OpCall
from kvet_workers.harness.modes import traceability
from kvet_workers.harness.trial import Trial

_TESTS = {
    "test_schema": "its schema does not say what it writes or aliases",
    "test_autograd_registration": "its autograd registration is wrong",
    "test_faketensor": "its fake function disagrees with the real one",
    "test_aot_dispatch_dynamic": "it does not survive tracing with dynamic shapes",
}


def run(trial: Trial) -> None:
    observer = Observer(keep_calls=True)
    eager = trial.run(observer=observer)
    if not observer.calls:
        raise traceability.limit(eager, observer) or Skip("the candidate calls no custom op")
    traceability.skip_triton_ops_on_cpu(trial, observer)
    for call in observer.calls:
        if not (eager.incoming and registration.differentiated(call.op, [*eager.outputs.values()])):
            call.args, call.kwargs = tree_map_only(
                torch.Tensor, torch.Tensor.detach, (call.args, call.kwargs)
            )
        _check(trial, call)
        _check_strides(trial, call)
        trial.record.note(f"checked {call.op.name()}")


def _check(trial: Trial, call: OpCall) -> None:
    tensors = [leaf for leaf in tree_leaves(call.args) if isinstance(leaf, torch.Tensor)]
    floats = [torch.finfo(t.dtype).eps for t in tensors if t.is_floating_point()]
    # opcheck compares two runs of the op itself, which atomics may sum in different orders.
    rtol = 8 * max(floats, default=torch.finfo().eps)
    atol = rtol * math.sqrt(max([1, *(tensor.numel() for tensor in tensors)]))
    for test, meaning in _TESTS.items():
        with trial.blaming(), trial.autocast(), comparisons.taking_float8():
            result = torch.library.opcheck(
                call.op, call.args, call.kwargs,
                test_utils=test, raise_exception=False, rtol=rtol, atol=atol,
            )[test]  # fmt: skip
        if isinstance(result, Exception):
            place = registration.definition_of(call.op, fake=test == "test_faketensor")
            message = f"`{call.op.name()}` fails opcheck: {meaning}. {errors.summary(result)}"
            location = errors.location(result) or place or call.site
            raise Fault("bad_registration", message, location=location) from result


def _check_strides(trial: Trial, call: OpCall) -> None:
    """Inductor trusts the fake function's strides, but opcheck in torch 2.11 ignores them."""
    given = (call.args, call.kwargs)
    with trial.blaming(), trial.autocast(), torch.no_grad():
        with without_data(given) as (args, kwargs):
            fakes = tree_leaves(call.op(*args, **kwargs))
        reals = tree_leaves(call.op(*call.args, **call.kwargs))
    for index, (real, fake) in enumerate(zip(reals, fakes, strict=True)):
        if not isinstance(real, torch.Tensor) or not real.numel():
            continue
        for size, stride, claimed in zip(real.shape, real.stride(), fake.stride(), strict=True):
            if size > 1 and isinstance(claimed, int) and claimed != stride:
                message = (
                    f"`{call.op.name()}` gives output {index} the strides {[*real.stride()]}, "
                    f"but its fake function says {[*fake.stride()]}"
                )
                place = registration.definition_of(call.op, fake=True)
                raise Fault("bad_registration", message, location=place or call.site)
