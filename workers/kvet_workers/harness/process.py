"""The main loop of a job's process: warm up, load one candidate, then run its checks.

Commands come as the plain fields of the protocol's models, and replies go as such.
"""

from __future__ import annotations

import dataclasses
import faulthandler
import gc
import json
import os
import pickle
import socket
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import torch

from kvet_workers.harness import checking, readiness, watchdog
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.internals import errors
from kvet_workers.harness.internals.interpreter import Launched
from kvet_workers.harness.internals.observer import SeenLaunch
from kvet_workers.harness.subject import Subject
from kvet_workers.harness.trial import Trial

if TYPE_CHECKING:
    from kvet_schemas.jobs import Engine
    from kvet_workers.protocol import Load, Prepare, RunCheck

ARTIFACT_CHARACTERS = 50_000
MESSAGE_CHARACTERS = 2000
_KEPT_BYTES = 2**29


def main(descriptor: int) -> NoReturn:
    faulthandler.enable()
    os.set_inheritable(descriptor, False)
    _Process(socket.socket(fileno=descriptor)).serve()
    os._exit(0)  # the candidate's threads and exit hooks must not hold the process up


class _Process:
    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._commands = channel, channel.makefile("rb")
        self._prepare: Prepare = pickle.load(self._commands)
        self._device = self._prepare.device
        self._mode = "load"
        self._subject: Subject | None = None

    def serve(self) -> None:
        with checking.prepared(self._device):
            readiness.warm_up(self._prepare)
            watchdog.start(self._hung)
            self._send(_reply("ready", environment=readiness.environment(self._prepare)))
            while self._commands.peek(1):
                command: Load | RunCheck = pickle.load(self._commands)
                try:
                    reply = self._load(command) if command.type == "load" else self._check(command)
                except Exception as error:
                    cause = _text(f"the harness raised {type(error).__name__}: {error}")
                    details = {"traceback": _text(traceback.format_exc(), ARTIFACT_CHARACTERS)}
                    reply = _reply("result", error=cause, artifacts=details, spent=True)
                self._send(reply)

    def _load(self, command: Load) -> bytes:
        root = Path("source").absolute()
        root.mkdir()
        for name, text in command.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        os.chdir(root)
        try:
            subject = self._subject = Subject(command.assignment, root)
        except Fault as fault:
            if self._device == "cpu" and errors.needs_cuda(fault):
                reason = _text(f"the candidate needs a GPU: {fault.message}")
                return _reply("result", skipped=reason, spent=True)
            return _reply("result", findings=[self._finding(fault)], spent=True)
        return _reply(
            "loaded",
            fixed_scalars=subject.fixed_scalars,
            absent_inputs=subject.absent_inputs,
            optional_inputs=subject.optional_inputs,
        )

    def _check(self, command: RunCheck) -> bytes:
        assert self._subject, "a check came before the candidate"
        self._mode, launches = command.mode, Launched.count
        trial = Trial(self._subject, command.mode, command.case, command.neighbours, command.heavy)
        trial.announce = self._announce
        skipped = checking.check(trial, self._prepare.modules[command.mode])
        record = trial.record
        engine: Engine = "interpreter" if Launched.count > launches else "pytorch"
        result = {
            "findings": [self._finding(fault) for fault in record.faults],
            "completed": record.completed,
            "skipped": skipped and _text(skipped),
            "engine": "gpu" if self._device == "cuda" else engine,
            "notes": record.notes,
            "artifacts": {k: _text(v, ARTIFACT_CHARACTERS) for k, v in record.artifacts.items()},
            "samples": record.samples,
            "spent": self._spent(record.faults),
        }
        del trial, record
        if self._device == "cuda" and not result["spent"]:
            result["spent"] = not _tidy_gpu()
        return _reply("result", **result)

    def _spent(self, faults: list[Fault]) -> bool:
        kinds = {fault.kind for fault in faults if fault.severity == "error"}
        if not kinds - {"refused", "not_traceable"}:
            return False
        # On a CPU, a wild store outside `bounds` may have hit anything in the process.
        guarded = self._mode == "bounds" or (self._device == "cuda" and self._mode == "eager")
        return bool(kinds & {"crash", "misaligned"}) or not guarded

    def _finding(self, fault: Fault) -> dict[str, object]:
        return dataclasses.asdict(fault) | {"message": _text(fault.message), "mode": self._mode}

    def _announce(self, launch: SeenLaunch) -> None:
        names = ("name", "definition", "site", "manages_shared_memory")
        self._send(_reply("launching", **{name: getattr(launch, name) for name in names}))

    def _hung(self, fault: Fault) -> None:
        self._send(_reply("result", findings=[self._finding(fault)], spent=True))
        os._exit(1)

    def _send(self, reply: bytes) -> None:
        self._channel.sendall(reply)


def _reply(kind: str, **fields: object) -> bytes:
    text = json.dumps({"type": kind, **fields}, ensure_ascii=False, default=dataclasses.asdict)
    return text.encode(errors="replace") + b"\n"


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


def _text(text: str, most: int = MESSAGE_CHARACTERS) -> str:
    """Fit for JSON and for any database, whatever the candidate put in it."""
    return text[:most].encode(errors="replace").decode().replace("\0", "")
