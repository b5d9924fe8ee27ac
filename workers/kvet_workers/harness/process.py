"""The main loop of a job's process: warm up, load one candidate, then run its checks."""

import dataclasses
import faulthandler
import gc
import os
import socket
import sys
import traceback
from pathlib import Path
from typing import NoReturn

import torch

from kvet_schemas.base import Model
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Engine
from kvet_schemas.modes import MODES
from kvet_schemas.names import DeviceName
from kvet_workers import protocol
from kvet_workers.harness import checking, warm_up, watchdog
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.internals import errors
from kvet_workers.harness.internals.interpreter import Launched
from kvet_workers.harness.internals.observer import SeenLaunch
from kvet_workers.harness.subject import Subject
from kvet_workers.harness.trial import Trial
from kvet_workers.protocol import Launching, Load, Loaded, Ready, Result, RunCheck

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
        self._channel = channel
        self._device: DeviceName = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
        self._mode = protocol.LOAD
        self._subject: Subject | None = None

    def serve(self) -> None:
        with checking.prepared(self._device):
            if self._device == "cuda":
                warm_up.warm_up(self._device)
            watchdog.start(self._hung)
            self._send(Ready(environment=warm_up.environment(self._device)))
            for line in self._channel.makefile("rb"):
                command = protocol.commands.validate_json(line)
                try:
                    reply = self._load(command) if command.type == "load" else self._check(command)
                except Exception as error:
                    cause = f"the harness raised {type(error).__name__}: {error}"
                    details = {"traceback": traceback.format_exc()}
                    reply = Result(error=cause[:MESSAGE_CHARACTERS], artifacts=details, spent=True)
                self._send(reply)

    def _load(self, command: Load) -> Loaded | Result:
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
                return Result(skipped=f"the candidate needs a GPU: {fault.message}", spent=True)
            return Result(findings=[self._finding(fault)], spent=True)
        return Loaded(
            fixed_scalars=subject.fixed_scalars,
            absent_inputs=subject.absent_inputs,
            optional_inputs=subject.optional_inputs,
        )

    def _check(self, command: RunCheck) -> Result:
        assert self._subject, "a check came before the candidate"
        self._mode, launches = command.mode, Launched.count
        trial = Trial(self._subject, command.mode, command.case, command.neighbours, command.heavy)
        trial.announce = self._announce
        skipped = checking.check(trial, MODES[command.mode].module)
        record = trial.record
        engine: Engine = "interpreter" if Launched.count > launches else "pytorch"
        result = Result.model_validate(
            {
                "findings": [self._finding(fault) for fault in record.faults],
                "completed": record.completed,
                "skipped": skipped and _text(skipped, MESSAGE_CHARACTERS),
                "engine": "gpu" if self._device == "cuda" else engine,
                "notes": record.notes,
                "artifacts": {
                    k: _text(v, ARTIFACT_CHARACTERS) for k, v in record.artifacts.items()
                },
                "samples": record.samples,
                "spent": self._spent(record.faults),
            }
        )
        del trial, record
        if self._device == "cuda" and not result.spent:
            result.spent = not _tidy_gpu()
        return result

    def _spent(self, faults: list[Fault]) -> bool:
        kinds = {fault.kind for fault in faults if fault.severity == "error"}
        if not kinds - {"refused", "not_traceable"}:
            return False
        # On a CPU, a wild store outside `bounds` may have hit anything in the process.
        guarded = self._mode == "bounds" or (self._device == "cuda" and self._mode == "eager")
        return bool(kinds & {"crash", "misaligned"}) or not guarded

    def _finding(self, fault: Fault) -> Finding:
        fields = dataclasses.asdict(fault)
        fields["message"] = _text(fault.message, MESSAGE_CHARACTERS)
        return Finding.model_validate({**fields, "mode": self._mode})

    def _announce(self, launch: SeenLaunch) -> None:
        self._send(Launching.model_validate(launch, from_attributes=True))

    def _hung(self, fault: Fault) -> None:
        self._send(Result(findings=[self._finding(fault)], spent=True))
        os._exit(1)

    def _send(self, reply: Model) -> None:
        self._channel.sendall(reply.model_dump_json().encode() + b"\n")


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


def _text(text: str, most: int) -> str:
    """Fit for JSON and for any database, whatever the candidate put in it."""
    return text[:most].encode(errors="replace").decode().replace("\0", "")


if __name__ == "__main__":
    main(int(sys.argv[1]))
