"""Decides whose fault an exception is."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import torch

from kvet_workers.harness.candidate import loading, packages
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.native.code import NativeCode

if TYPE_CHECKING:
    from kvet_schemas.findings import Kind

_NAMES_THE_DEVICE = re.compile(r"cuda|gpu|\bcpu\b|is_cpu|device\.type", re.IGNORECASE)
_ASKS_FOR_CUDA = re.compile(r"cuda|is_cpu|device\.type", re.IGNORECASE)
_WRITES_A_LEAF = re.compile(r"leaf Variable that requires grad is being used in an in-place")


def blame(
    error: BaseException,
    device: str,
    small_case: bool,
    tracer: str | None,
    native: NativeCode | None = None,
) -> Fault | Skip:
    """For an exception from the candidate, or from `tracer` at work on it."""
    error = packages.cause_of(error)
    summary, location, launch = errors.summary(error), errors.location(error), None
    if seen := getattr(error, "failed_launch", None):
        is_inside = errors.is_cuda_fault(error) or location == seen.site or not seen.function
        location, launch = (is_inside and seen.definition) or location, seen.site
    source = location.source if location else ""
    if errors.is_cuda_fault(error):
        message = f"`{seen.name}` hit a CUDA fault" if seen else "a kernel hit a CUDA fault"
        kind: Kind = "misaligned" if "misaligned address" in summary else "crash"
        return Fault(kind, f"{message}: {summary}", location=location, launch=launch)
    if errors.is_out_of_memory(error) and not (small_case and _memory_is_plentiful(device)):
        return Skip("the case is too big for this device's free memory")
    check = native.refusal(error, location) if native and not tracer else None
    if check or (errors.is_refusal(error) and not tracer):
        if device == "cpu" and _refuses_cpu(f"{summary} {source}", error):
            return Skip(f"the candidate refuses the CPU: {summary}")
        message = f"the candidate turned this case down with {summary}"
        return Fault("refused", message, location=check or location)
    if device == "cpu" and errors.needs_cuda(error):
        return Skip(f"the candidate needs a GPU: {summary}")
    if device == "cpu" and errors.is_interpreter_limit(error):
        return Skip(f"Triton's interpreter cannot run {location or 'this kernel'}: {summary}")
    if not tracer and _WRITES_A_LEAF.search(summary):
        return Fault("input_mutated", "this overwrites an input in place", location=location)
    if "may not alias" in str(error):
        return Fault("bad_registration", summary, location=location)
    if tracer and device == "cpu" and _asks_for_cuda(f"{summary} {source}", error):
        return Skip(f"{tracer} sees that there is no GPU, which {location or 'the code'} needs")
    if tracer:
        branches = errors.depends_on_data(error) or "data-dependent" in summary.lower()
        hint = "Host code must not branch on a tensor's values; move the test into the kernel."
        # Pipelining wraps the real error in a general one.
        general = type(error) is RuntimeError and error.__cause__
        message = f"{tracer} failed with {errors.summary(general) if general else summary}"
        return Fault("trace_failure", message, location=location, hint=hint if branches else None)
    fault = Fault("exception", summary, location=location, launch=launch)
    if isinstance(error, ModuleNotFoundError):
        fault.hint = loading.how_to_provide(error)
    if "[CUDA]: invalid argument" in summary:
        fault.hint = "CUDA refused the launch. A grid's second and third axes end at 65,535."
    return fault


def _refuses_cpu(text: str, error: BaseException) -> bool:
    return bool(_NAMES_THE_DEVICE.search(text)) or errors.guarded_by(error, _NAMES_THE_DEVICE)


def _asks_for_cuda(text: str, error: BaseException) -> bool:
    """Dynamo reads the user's code but does not run it, so the stand-in card cannot answer."""
    return bool(_ASKS_FOR_CUDA.search(text)) or errors.guarded_by(error, _ASKS_FOR_CUDA)


def _memory_is_plentiful(device: str) -> bool:
    """Whether the device had room, so that only the candidate's appetite can be at fault."""
    if device != "cuda":
        return True
    free, total = torch.cuda.mem_get_info()
    return free + torch.cuda.memory_reserved() > total / 2
