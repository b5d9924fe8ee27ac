"""The bounds checker around any code."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType

from kvet.reports import terminal
from kvet_schemas.findings import Finding
from kvet_workers.harness import checking, places
from kvet_workers.harness.bounds.checker import Checker
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.hooks.autotuning import Tuning


class NotChecked(UserWarning):
    """Something that `bounds` could not follow. It is not known to be wrong."""


@contextmanager
def bounds() -> Iterator[None]:
    """Holds each Triton launch in the block to its arguments, forward and backward.

    Raises AssertionError at the first access that leaves them. That access is masked off, so the
    process lives on. Without a GPU, kernels run in Triton's interpreter.
    """
    __tracebackhide__ = True
    device, checker = checking.device_here(), Checker()
    with ExitStack() as stack:
        stack.enter_context(checking.prepared(device))
        stack.enter_context(places.in_authors_process())
        stack.enter_context(Tuning().brief(device, cold=False))
        try:
            with checker.checking():
                yield
        except Fault as fault:
            finding = Finding.model_validate(vars(fault) | {"mode": "bounds"}, from_attributes=True)
            error = AssertionError(terminal.finding_as_text(finding))
            raise error.with_traceback(_up_to_the_launch(fault.__traceback__)) from None
        gaps = checker.not_checked
    for gap in gaps or ([] if checker.guarded else ["not checked: no Triton kernel was launched"]):
        warnings.warn(gap, NotChecked, stacklevel=3)


def _up_to_the_launch(first: TracebackType | None) -> TracebackType | None:
    """The caller's frames say which call of a long step it was. Ours would say nothing."""
    last, step = first, first
    while step:
        last = step if places.short_name(step.tb_frame.f_code.co_filename) else last
        step = step.tb_next
    if last:
        last.tb_next = None
    return first
