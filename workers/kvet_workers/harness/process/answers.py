"""Loads one candidate and runs its checks. Each answer is the plain fields of a protocol model."""

from __future__ import annotations

import dataclasses
import gc
import shutil
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from triton import knobs

from kvet_workers.commands import DISK_IS_FULL
from kvet_workers.harness import checking
from kvet_workers.harness.candidate import coverage, loading
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.compiler import rehearsal
from kvet_workers.harness.compiler.binaries import Announce
from kvet_workers.harness.contest.entrant import Entrant
from kvet_workers.harness.faults import BadInput, Fault, Rejected, Skip
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.hooks.observer import SeenLaunch
from kvet_workers.harness.inputs.function import at
from kvet_workers.harness.interpreter.execution import launches_so_far
from kvet_workers.harness.lines import locating
from kvet_workers.harness.places import Place
from kvet_workers.harness.problems.subject import subject_for
from kvet_workers.harness.process import describing
from kvet_workers.harness.trial import Trial

if TYPE_CHECKING:
    from kvet_schemas.jobs import Engine
    from kvet_workers.commands import Compete, Describe, Load, Locate, Rehearse, RunCheck

Answer = dict[str, Any]

ARTIFACT_CHARACTERS = 50_000
MESSAGE_CHARACTERS = 2000
_KEPT_BYTES = 2**29
_LEAST_FREE_BYTES = 2**20
_DISK_IS_FULL = {"type": "result", "error": DISK_IS_FULL, "spent": True}


class Answers:
    def __init__(
        self,
        device: str,
        modules: Mapping[str, str],
        announce: Callable[[SeenLaunch], None] | None = None,
        announce_binary: Announce | None = None,
    ) -> None:
        """`modules` gives each mode's file in the harness."""
        self._device, self._modules, self._announce = device, modules, announce
        self._announce_binary = announce_binary
        self._mode = "load"
        self._subject: Subject | None = None

    def load(self, command: Load, root: Path, given: Mapping[str, Any] | None = None) -> Answer:
        """`given` holds, by entry, what is already imported."""
        return self.load_subject(subject_for(command.assignment, root, given), command.files)

    def load_subject(self, subject: Subject, files: Mapping[str, str]) -> Answer:
        self._subject = subject
        try:
            subject.load()
            fit = subject.table_fit
        except (Fault, BadInput) as error:
            return self._not_loaded(error)
        return {"type": "loaded", **fit, "coverage": list(coverage.defined(files))}

    def entrant(self, command: Compete, root: Path, end: socket.socket) -> Entrant:
        """For a contest, in which the judge says when to load and what to run."""
        entrant = Entrant(command, root, end, self.check, self._announce_binary)
        self._subject = entrant.subject
        return entrant

    def describe(self, command: Describe) -> Answer:
        assert self._subject, "a case came before the candidate"
        self._mode = "load"
        try:
            answer = describing.describe(self._subject, command)
        except (Fault, BadInput) as error:
            return self._not_loaded(error)
        if self._device == "cuda" and not _tidy_gpu():
            place = at(self._subject.reference.place)
            return self._ended_by(BadInput(f"the reference hit a CUDA fault on its inputs{place}"))
        return answer | {"reason": text(answer["reason"])} if "reason" in answer else answer

    def check(self, command: RunCheck) -> Answer:
        assert self._subject, "a check came before the candidate"
        self._mode, launches = command.mode, launches_so_far()
        trial = Trial(self._subject, command, announce=self._announce)
        module = "sharing" if trial.assignment.has_no_candidate else self._modules[command.mode]
        try:
            skipped = self.run_mode(trial, "scoring" if command.scoring else module)
        except BadInput as error:
            return self._ended_by(error)
        record = trial.record
        if any(map(_may_be_the_disk_s, record.faults)):
            return dict(_DISK_IS_FULL)
        engine: Engine = "interpreter" if launches_so_far() > launches else "pytorch"
        judged = command.mode == "eager" and not skipped
        result = {
            "type": "result",
            "findings": [
                self._finding(f, record.launches.native_kernel_of(f)) for f in record.faults
            ],
            "completed": record.completed,
            "skipped": skipped and text(str(skipped)),
            "rejected": isinstance(skipped, Rejected),
            "engine": "gpu" if self._device == "cuda" else engine,
            "notes": record.notes,
            "artifacts": {k: text(v, ARTIFACT_CHARACTERS) for k, v in record.artifacts.items()},
            "samples": record.samples,
            "profiles": record.profiles,
            "accuracy": [found.fields(key) for key, found in record.accuracy.items()],
            "coverage": list(
                record.launches.report(record.tuning, record.compiler.left_out, judged)
            ),
            "score": record.score,
            "memory": record.memory,
            "is_native": trial.is_native,
            "spent": self._spent(record.faults),
        }
        del trial, record, skipped
        if self._device == "cuda" and not result["spent"]:
            result["spent"] = not _tidy_gpu()
        return result

    def run_mode(self, trial: Trial, module: str) -> Skip | None:
        return checking.check(trial, module, self._announce_binary)

    def rehearse(self, command: Rehearse) -> Answer:
        assert self._subject, "a rehearsal came before the candidate"
        rehearsal.rehearse(self._subject, command)
        return {"type": "result", "spent": self._device == "cuda" and not _tidy_gpu()}

    def locate(self, command: Locate) -> Answer:
        assert self._subject, "a finding came before the candidate"
        lead = locating.locate(self._subject, command)
        if lead:
            lead.evidence = text(lead.evidence)
        return {"type": "result", "lead": lead}

    def note_build(self) -> None:
        assert self._subject, "a build came before the candidate"
        self._subject.native.is_built = True

    def hung(self, fault: Fault) -> Answer:
        if self._subject and self._subject.running and self._modules.get(self._mode) == "sanitized":
            reason = f"{self._subject.running} takes too long under this tool"
            return {"type": "result", "skipped": reason, "spent": True}
        return self._ended_by(self._subject.hung(fault) if self._subject else fault)

    def _not_loaded(self, error: Fault | BadInput) -> Answer:
        if isinstance(error, Fault) and _may_be_the_disk_s(error):
            return dict(_DISK_IS_FULL)
        if self._device == "cpu" and isinstance(error, Fault) and (why := _wants_a_gpu(error)):
            return {"type": "result", "skipped": text(why), "spent": True}
        return self._ended_by(error)

    def _ended_by(self, error: Fault | BadInput) -> Answer:
        if isinstance(error, BadInput):
            return {"type": "result", "bad_input": text(str(error)), "spent": True}
        return {"type": "result", "findings": [self._finding(error)], "spent": True}

    def _spent(self, faults: list[Fault]) -> bool:
        kinds = {fault.kind for fault in faults if fault.severity == "error"}
        if not kinds - {"refused", "not_traceable"}:
            # A recording that failed leaves CUDA's state in PyTorch half changed.
            return "not_traceable" in kinds and self._mode in ("cudagraph", "bench")
        # On a CPU, a wild store outside `bounds` may have hit anything in the process.
        guarded = self._mode == "bounds" or (self._device == "cuda" and self._mode == "eager")
        return bool(kinds & {"crash", "misaligned", "cheating"}) or not guarded

    def _finding(self, fault: Fault, kernel: Place | None = None) -> dict[str, object]:
        more = {"message": text(fault.message), "mode": self._mode}
        return dataclasses.asdict(fault) | more | {"native_kernel": kernel and vars(kernel)}


def _wants_a_gpu(fault: Fault) -> str | None:
    if errors.needs_cuda(fault):
        return f"the candidate needs a GPU: {fault.message}"
    # A library may probe for a card, or take its kernels apart, in ways that nothing stands in for.
    if loading.stopped_in_an_installed_module(fault):
        return f"a library that it imports may need a GPU: {fault.message}{at(fault.location)}"
    return None


def _may_be_the_disk_s(fault: Fault) -> bool:
    """Each compiler fails in its own words when it cannot write."""
    if fault.kind not in ("exception", "trace_failure", "bad_candidate"):
        return False
    cache = Path(knobs.cache.dir).absolute()
    nearest = next(folder for folder in (cache, *cache.parents) if folder.exists())
    usage = shutil.disk_usage(nearest)
    return usage.free < _LEAST_FREE_BYTES < usage.total


def _tidy_gpu() -> bool:
    """Gives memory back for the job's other processes. False if the context has died."""
    try:
        torch.cuda.synchronize()
        if torch.cuda.memory_reserved() > _KEPT_BYTES:
            gc.collect()
            torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True


def text(words: str, most: int = MESSAGE_CHARACTERS) -> str:
    """Fit for JSON and for any database, whatever the candidate put in it."""
    return words[:most].encode(errors="replace").decode().replace("\0", "")
