"""Carries a fault or a skip from the entrant to the judge."""

import dataclasses
from typing import Any

import torch

from kvet_workers.commands import UNVERIFIED
from kvet_workers.harness.faults import BadInput, Fault, Skip
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.places import Place


class Refusal(Exception):
    """Stands for an exception that the candidate itself raised in the entrant."""


class Broken(Skip):
    """The lab's fault. As a skip, it is not blamed on the candidate on its way up."""


def told(ending: Exception) -> dict[str, Any]:
    if isinstance(ending, Skip | BadInput):
        return {"skipped": str(ending)}
    if isinstance(ending, torch.OutOfMemoryError):
        return {"skipped": "the case is too big for this device's free memory"}
    if not isinstance(ending, Fault):
        return {
            "broken": f"in the candidate's process, the harness raised {errors.summary(ending)}"
        }
    cause = ending.__cause__
    return {
        "fault": dataclasses.asdict(ending),
        "is_refusal": bool(cause and errors.is_refusal(cause)),
        "is_unwritten": isinstance(cause, NotImplementedError)
        or "no autograd formula" in str(cause),
    }


def heard(reply: dict[str, Any]) -> Fault | Skip | None:
    if "skipped" in reply:
        return Skip(f"{str(reply['skipped'])[:1000]}{UNVERIFIED}")
    if "broken" in reply:
        return Broken(str(reply["broken"]))
    if "fault" not in reply:
        return None
    fault = Fault(**reply["fault"] | {"severity": "error"})
    if fault.kind == "not_traceable":  # it would only skip the check
        raise ValueError("no tracer runs in a contest")
    fault.location, fault.launch = place(fault.location), place(fault.launch)
    if reply["is_unwritten"]:
        fault.__cause__ = NotImplementedError()
    elif reply["is_refusal"]:
        fault.__cause__ = Refusal()
    return fault


def place(fields: Any) -> Place | None:
    return Place(**(fields if isinstance(fields, dict) else vars(fields))) if fields else None
