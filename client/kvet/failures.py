"""What last failed when `kvet check` ran in this folder."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError

from kvet.project import CheckOptions, assemble_for, one_name
from kvet_schemas.cases import Case
from kvet_schemas.jobs import Job
from kvet_schemas.modes import MODES
from kvet_schemas.trees import SourceError
from kvet_service.settings import data_dir

log = logging.getLogger(__name__)


class Failure(BaseModel):
    options: CheckOptions = Field(validation_alias=AliasChoices("options", "typed"))  # its old name
    modes: list[str]
    cases: list[Case]  # none if it failed before any, as when it did not load

    def narrowed(self, options: CheckOptions) -> CheckOptions | None:
        """`options`, on the failing cases and modes alone. None if they no longer fit."""
        only = {"cases": self.cases, "modes": self.modes, "seed": self.options.fields.get("seed")}
        narrow = replace(options, only=only if self.cases else {})
        try:
            assemble_for(narrow)
        except SourceError:
            return None
        return narrow


_stored = TypeAdapter(dict[str, Failure])


class Failures:
    def __init__(self) -> None:
        name = hashlib.sha256(os.fsencode(Path.cwd())).hexdigest()[:16]
        self._file = data_dir().expanduser() / "last-failed" / f"{name}.json"
        self.by_target = self._read()

    def of(self, options: CheckOptions) -> Failure | None:
        return self.by_target.get(options.target or "")

    def again(self, options: CheckOptions, targets: Sequence[str]) -> list[CheckOptions]:
        """The failures among `targets`, or all, with the flags of then unless given anew."""
        chosen, targets = [], [one_name(target, options.config) for target in targets]
        for target, failure in self.by_target.items():
            if target in targets or not targets:
                anew = {name: value for name, value in vars(options).items() if value}
                fields = {name: v for name, v in options.fields.items() if v not in (None, [])}
                anew["fields"] = failure.options.fields | fields
                chosen.append(failure.narrowed(replace(failure.options, **anew)))
        return list(filter(None, chosen))

    def note(self, options: CheckOptions, job: Job) -> None:
        """A pass forgets a failure only if it tried that again, or a whole suite."""
        target, known = options.target or "", self.of(options)
        if job.verdict == "fail":
            self.by_target[target] = _failure(options, job)
        elif known and job.verdict == "pass" and _retried(known, job):
            del self.by_target[target]
        else:
            return
        try:
            self._store(target)
        except OSError as error:
            log.warning("--last-failed will not know of this run: %s. Set KVET_DATA_DIR.", error)

    def _read(self) -> dict[str, Failure]:
        try:
            return _stored.validate_json(self._file.read_bytes())
        except (OSError, ValidationError):
            return {}

    def _store(self, target: str) -> None:
        """Only that one, as another run in this folder may have stored others meanwhile."""
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._file.with_suffix(".lock")):
            stored = self._read()
            if failure := self.by_target.get(target):
                stored[target] = failure
            else:
                stored.pop(target, None)
            (draft := self._file.with_suffix(".draft")).write_bytes(_stored.dump_json(stored))
            draft.replace(self._file)


def _failure(options: CheckOptions, job: Job) -> Failure:
    modes = dict.fromkeys(f.mode for f in job.findings if f.severity == "error" and f.mode in MODES)
    return Failure(options=replace(options, only={}), modes=list(modes), cases=job.failing_cases)


def _retried(failure: Failure, job: Job) -> bool:
    passed = [check for check in job.checks if check.outcome == "passed"]
    cases = {case.id for case in failure.cases} <= {check.case.id for check in passed}
    modes = set(failure.modes) <= {check.mode for check in passed}
    return modes and (cases or job.request.generated_suite is not None)
