"""Whether a tracer can take the candidate at all."""

from collections.abc import Iterator
from contextlib import contextmanager

from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks import errors, registration
from kvet_workers.harness.hooks.dry_run import without_data
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.trial import Run, Trial

HOW_TO_REGISTER = (
    "Wrap each launcher in `torch.library.custom_op`, give it a `register_fake` function, "
    "and attach the backward with `register_autograd`."
)


def require(trial: Trial, loses_backward: bool = False) -> None:
    """Runs the candidate once, and raises unless it can be traced.

    `loses_backward` is for tracers that drop the backward of a plain `autograd.Function`.
    """
    observer, was_watched = Observer(), trial.subject.native.is_present
    run = trial.run(observer=observer)
    if trial.subject.native.is_present and not was_watched:  # it loads its code when it is called
        run = trial.run(observer=(observer := Observer()))
    if fault := limit(run, observer, loses_backward and trial.differentiates):
        # Native code would be handed tensors that have no memory.
        if observer.reads_on_host and not trial.subject.native.is_used:
            _look_for_branches(trial)
        raise fault
    skip_triton_ops_on_cpu(trial, observer)


@contextmanager
def recording(trial: Trial, run: Run, observer: Observer) -> Iterator[None]:
    """Of a CUDA graph. Code that registers nothing has not promised that it can be recorded."""
    try:
        yield
    except Fault as fault:
        if fault.kind == "trace_failure" and not trial.assignment.problem and limit(run, observer):
            fault.kind = "not_traceable"
        raise


def skip_triton_ops_on_cpu(trial: Trial, observer: Observer) -> None:
    if trial.device == "cpu" and any(registration.is_triton_op(c.op) for c in observer.calls):
        raise Skip("a `triton_op` cannot be traced in Triton's interpreter")


def limit(run: Run, observer: Observer, loses_backward: bool = False) -> Fault | None:
    if bare := [launch for launch in observer.launches if not launch.inside_op]:
        message = f"`{bare[0].name}` is launched outside a registered op"
        return Fault("not_traceable", message, location=bare[0].site, hint=HOW_TO_REGISTER)
    for name, site in observer.extension_calls[:1]:
        message = f"`{name}` of an extension is called outside a registered op"
        return Fault("not_traceable", message, location=site, hint=HOW_TO_REGISTER)
    functions = registration.plain_functions(list(run.outputs.values()))
    if functions and loses_backward:
        message = f"tracers drop the backward of `{functions[0].__name__}`, an autograd.Function"
        place = registration.backward_of(functions)
        return Fault("not_traceable", message, location=place, hint=HOW_TO_REGISTER)
    return None


def _look_for_branches(trial: Trial) -> None:
    """A branch on values stops every tracer, and registering the launches would not cure it.
    It is a limit too, since code that registers nothing has not promised to be traced."""
    given, function = trial.prepare().given, trial.function
    try:
        with trial.blaming("tracing"), without_data(list(given.values())) as fakes:
            outputs = [t for t in function(*fakes) if t.requires_grad]
            for output in outputs[:1]:
                output.backward(output.detach())
    except Fault as fault:
        if errors.depends_on_data(fault):
            fault.kind = "not_traceable"
            raise
    except Skip:
        pass  # it could not be tried, and the limit is reported all the same
