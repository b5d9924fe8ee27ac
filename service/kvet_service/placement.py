"""Which slots may run a job."""

import re
from collections.abc import Sequence

from kvet_schemas.base import Model
from kvet_schemas.features import features_of
from kvet_schemas.names import DeviceName
from kvet_schemas.requests import JobRequest
from kvet_schemas.workers import Slot, Worker


class Needs(Model):
    """Many jobs have the same, so a claim weighs each kind once, and reads no request."""

    device: DeviceName | None
    card: str | None
    modes: list[str]
    python: str | None = None
    sandbox: bool = False
    features: list[str] = []

    @classmethod
    def of(cls, request: JobRequest) -> "Needs":
        modes = request.modes_on(request.device or "cuda")
        return cls(
            device=request.device,
            card=request.card,
            modes=modes,
            python=request.python or None,
            sandbox=request.untrusted,
            features=features_of(request),
        )


def may_take(slot: Slot, needs: Needs, online: Sequence[Worker]) -> bool:
    """A job waits for the best slots that the lab has. What even they cannot run is skipped."""
    usable = _fits(slot, needs) and not slot.fault
    return usable and all(
        _merit(slot, needs) >= _merit(other, needs) for other in _fitting(needs, online)
    )


def takers(needs: Needs, online: Sequence[Worker]) -> list[str]:
    """The names of the workers that would be given such a job."""
    best = max((_merit(slot, needs) for slot in _fitting(needs, online)), default=None)
    return [
        worker.name
        for worker in online
        if not worker.draining
        and any(_merit(slot, needs) == best for slot in _fitting(needs, [worker]))
    ]


def why_it_waits(needs: Needs, online: Sequence[Worker]) -> str:
    if not online:
        return "no worker is online"
    if not (fitting := _fitting(needs, online)):
        if faults := [(w.name, s.fault) for w in online for s in w.slots if _fits(s, needs)]:
            return "every slot that can run it is out of use; on {}, {}".format(*faults[0])
        if outdated := [(w.name, s) for w in online for s in w.slots if _has_the_means(s, needs)]:
            return _too_old(needs, *outdated[0])
        return _what_is_missing(needs, [slot for worker in online for slot in worker.slots])
    best = max(_merit(slot, needs) for slot in fitting)
    working = [worker for worker in online if not worker.draining]
    able = [slot for slot in _fitting(needs, working) if _merit(slot, needs) == best]
    if not able:
        return "every worker that can run it is draining"
    peers = [slot for slot in fitting if slot.environment.device == able[0].environment.device]
    scarce = [
        mode
        for mode in needs.modes
        if mode in able[0].modes and any(mode not in slot.modes for slot in peers)
    ]
    # A slot without a GPU may be idle meanwhile.
    slots = [slot for worker in online for slot in worker.slots]
    device = able[0].environment.device
    is_mixed = any(slot.environment.device != device for slot in slots)
    kind = f"{'GPU' if device == 'cuda' else 'CPU'} slot" if is_mixed else "slot"
    return f"waiting for a free {kind}" + (f" that can run {', '.join(scarce)}" if scarce else "")


def _too_old(needs: Needs, worker: str, slot: Slot) -> str:
    unread = ", ".join(feature for feature in needs.features if feature not in slot.features)
    return f"no worker that suits it is new enough to read {unread}; upgrade {worker}"


def _what_is_missing(needs: Needs, slots: Sequence[Slot]) -> str:
    asked = [("device", needs.device), ("card", needs.card), ("Python", needs.python)]
    wanted = [f"the {what} {name}" for what, name in asked if name]
    wanted += ["a sandbox, which an untrusted job needs,"] * needs.sandbox
    parts = [f"no worker with {' and '.join(wanted) or 'a usable slot'} is online"]
    if needs.card and (cards := sorted({slot.environment.card for slot in slots})):
        parts.append(f"the lab has {', '.join(cards)}")
    if needs.python:
        names = sorted({name for slot in slots for name in slot.pythons})
        parts.append(f"the lab's named Pythons are: {', '.join(names) or 'none'}")
    return "; ".join(parts)


def _fitting(needs: Needs, workers: Sequence[Worker]) -> list[Slot]:
    slots = (slot for worker in workers for slot in worker.slots)
    return [slot for slot in slots if _fits(slot, needs) and not slot.fault]


def _fits(slot: Slot, needs: Needs) -> bool:
    return _has_the_means(slot, needs) and set(needs.features) <= set(slot.features)


def _has_the_means(slot: Slot, needs: Needs) -> bool:
    found = slot.environment
    return (
        needs.device in (None, found.device)
        # Whole words, so that an A10 is not taken for an A100.
        and words_of(needs.card or "") <= words_of(found.card)
        and needs.python in (None, *slot.pythons)
        and (found.sandbox or not needs.sandbox)
    )


def _merit(slot: Slot, needs: Needs) -> tuple[bool, int]:
    return slot.environment.device == "cuda", len(set(needs.modes) & set(slot.modes))


def words_of(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
