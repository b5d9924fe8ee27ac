"""Decides which jobs a commit gets, by comparing what its kernels are made of with the base."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from kvet_schemas.ops import OpSpec
from kvet_schemas.project import FILE_NAME, ProjectFile, building, read_project
from kvet_schemas.project.bundles import may_define
from kvet_schemas.project.guessing import default_op
from kvet_schemas.project.reading import NO_KERNELS
from kvet_schemas.reports.markdown import span
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, glob, normal
from kvet_service.github.commands import Options
from kvet_service.github.snapshots import Snapshot

MOST_KERNELS = 150  # each may get six jobs, and a repository may queue 1,000
_TOP = PurePath()


class Commits(NamedTuple):
    head: Snapshot
    base: Snapshot  # where the head left the base branch: what it is compared with
    tip: Snapshot  # of the base branch: whose settings hold as well


class Planned(NamedTuple):
    request: JobRequest
    command: str | None
    remark: str | None = None
    extra: bool = False  # a comment's options asked for it


@dataclass
class Plan:
    runs: list[Planned] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # in Markdown
    mistakes: list[str] = field(default_factory=list)  # in the head's file; they fail the check
    only_new: bool = False


def plan(commits: Commits, options: Options, everything: bool = False) -> Plan:
    """For the kernels that changed, or all. Raises SourceError if no kernel can be read."""
    return _Planner(commits, options, everything).plan()


class _Planner:
    def __init__(self, commits: Commits, options: Options, everything: bool) -> None:
        self._head, self._base, self._tip = commits
        self._options, self._everything = options, everything
        self._plan = Plan()
        self._own = _project(self._head)
        self._before, self._rules = _if_sound(self._base), _if_sound(self._tip)

    def plan(self) -> Plan:
        if self._own is None and self._rules is None:
            self._plan.remarks.append(f"The repository has no `{FILE_NAME}` at its top.")
        self._plan.mistakes = self._own.mistakes if self._own else []
        if self._own and not any(each.entries for each in (self._own, self._rules) if each):
            self._plan.mistakes.append(f"{FILE_NAME} {NO_KERNELS}")
        for name in self._own.kernels if self._own else []:
            with self._noting_mistakes():
                self._by_own_settings(name)
        for name in self._rules.kernels if self._rules else []:
            with self._noting_mistakes():
                self._by_base_settings(name)
        self._tell_guesses()
        choices = {project.github.fail_on for project in (self._own, self._rules) if project}
        self._plan.only_new = choices == {"new"}
        return self._plan

    def _tell_guesses(self) -> None:
        ops = {run.request.origin.kernel: run.request.spec.name for run in self._plan.runs}
        kernels = self._own.kernels if self._own else {}
        guessed = [name for name, kernel in kernels.items() if name in ops and not kernel.op]
        if guessed:
            listed = ", ".join(f"{name}: {ops[name]}" for name in guessed)
            self._plan.remarks.append(
                f"With no `op` in `{FILE_NAME}`, it was guessed: {span(listed)}."
            )

    @contextmanager
    def _noting_mistakes(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            if str(error) not in self._plan.mistakes:
                self._plan.mistakes.append(str(error))

    def _by_own_settings(self, name: str) -> None:
        assert self._own
        now, then = _request(self._head, self._own, name), _maybe(self._base, self._before, name)
        if not (self._everything or now != then or self._watched_changed(self._own, name)):
            return
        then = then or _maybe(self._base, self._own, name)
        self._add(Planned(now, _command(name)), then)
        if flags := self._options.flags():
            try:
                asked = _request(self._head, self._own, name, self._options)
            except SourceError as error:
                self._plan.remarks.append(f"The options do not fit: {span(str(error))}")
            else:
                self._add(Planned(asked, _command(name, *flags), "as asked", extra=True), then)

    def _by_base_settings(self, name: str) -> None:
        """Only for changed code. If a change of settings alone were refused, none could loosen."""
        assert self._rules
        then = _maybe(self._base, self._rules, name) or _maybe(self._base, self._before, name)
        found = list(self._under_rules(name))
        if then and not found:
            self._plan.remarks.append(f"The kernel {span(name)} is gone, and was not checked.")
        for now in found:
            same = then and _code(now) == _code(then)
            if same and not self._watched_changed(self._rules, name):
                continue
            command = f"git show {self._tip.commit}:{FILE_NAME} > kvet.base.toml\n"
            command += _command(name, "--config", "kvet.base.toml")
            repeats = now == _maybe(self._head, self._rules, name)
            self._add(Planned(now, command if repeats else None, "by the base's settings"), then)

    def _under_rules(self, name: str) -> Iterator[JobRequest]:
        """The head's code by the base's settings: where it was, and where it has moved to."""
        assert self._rules
        kernel = self._rules.kernels[name]
        own = self._own.kernels.get(name) if self._own else None
        sent = {"files": [*kernel.files, *(own.files if own else [])]}
        # Captured tensors are part of the settings, so the head cannot swap or drop the base's.
        captures = (case.capture for case in (*kernel.cases, *kernel.pinned) if case.capture)
        head = self._head.with_files_of(self._tip, (normal(_TOP / path) for path in captures))
        in_place = _maybe(head, _with(self._rules, name, sent), name)
        if in_place:
            yield in_place
        if self._own and own and (in_place is None or own.entry != kernel.entry):
            moved = sent | {"entry": own.entry, "args": own.args}
            yield self._with_what_remains(head, _with(self._rules, name, moved), name)

    def _with_what_remains(self, head: Snapshot, rules: ProjectFile, name: str) -> JobRequest:
        """The head's reference or inputs stand in only for the one of the base's that is gone."""
        assert self._own
        if found := _maybe(head, rules, name):
            return found
        own = _request(self._head, self._own, name).spec
        new_inputs = _with_inputs_of(own, rules, name)
        renewed = {"reference": own.reference}
        return (
            _maybe(head, _with(rules, name, renewed), name)
            or _maybe(head, new_inputs, name)
            or _request(head, _with(new_inputs, name, renewed), name)
        )

    def _watched_changed(self, project: ProjectFile, name: str) -> bool:
        patterns = project.kernels[name].watch
        return _hashes(self._head, patterns) != _hashes(self._base, patterns)

    def _add(self, planned: Planned, then: JobRequest | None) -> None:
        request = planned.request.model_copy(update={"baseline": then and then.subject})
        known = (run.request.model_copy(update={"baseline": None}) for run in self._plan.runs)
        if planned.request not in known:
            self._plan.runs.append(planned._replace(request=request))


def _project(tree: Snapshot) -> ProjectFile | None:
    if not tree.is_file(_TOP / FILE_NAME):
        return None
    project = read_project(tree, _TOP / FILE_NAME)
    if len(project.entries) > MOST_KERNELS:
        raise SourceError(f"{FILE_NAME}: it lists more than the limit of {MOST_KERNELS} kernels")
    return project


def _if_sound(tree: Snapshot) -> ProjectFile | None:
    """A pull request may be the one that mends the base's file."""
    try:
        return _project(tree)
    except SourceError:
        return None


def _with(project: ProjectFile, name: str, changes: Mapping[str, object]) -> ProjectFile:
    kernel = project.kernels[name].model_copy(update=changes)
    return project.model_copy(update={"kernels": {name: kernel}})


def _with_inputs_of(new: OpSpec, project: ProjectFile, name: str) -> ProjectFile:
    """Only an input function can be gone. A table is part of the settings."""
    kernel = project.kernels[name]
    old = project.ops.get(kernel.op or default_op(project, kernel.entry))
    if old is None or old.function is None:
        return project
    kept = {"name": old.name, "reference": old.reference}
    op = (
        old.model_copy(update={"inputs": new.inputs})
        if new.function
        else new.model_copy(update=kept)
    )
    return project.model_copy(update={"ops": project.ops | {old.name: op}})


def _request(
    tree: Snapshot, project: ProjectFile, name: str, options: Options | None = None
) -> JobRequest:
    fields = dict(options or {}) | {"device": project.kernels[name].device or "cuda"}
    overrides = building.Overrides(fields=fields)
    try:
        with building.mistakes_named():
            return building.for_kernel(tree, project, _TOP, name, overrides).request
    except SourceError as error:
        if str(error) in project.mistakes:
            raise
        raise SourceError(f"{FILE_NAME}: kernels.{name}: {error}") from None


def _maybe(tree: Snapshot, project: ProjectFile | None, name: str) -> JobRequest | None:
    """None where the settings name a kernel, file or function that the tree does not have."""
    if project is None or name not in project.kernels:
        return None
    try:
        request = _request(tree, project, name)
    except SourceError:
        return None
    entries = filter(None, (request.subject.entry, request.spec.reference, request.spec.function))
    return request if all(may_define(request.subject.files, entry) for entry in entries) else None


def _code(request: JobRequest) -> object:
    return request.subject, request.reference, request.spec.function


def _hashes(tree: Snapshot, patterns: list[str]) -> dict[PurePath, str]:
    paths = (path for pattern in patterns for path in glob(tree, _TOP, pattern))
    return {path: blob.sha for path in paths if (blob := tree.blob_of(path))}


def _command(name: str, *flags: str) -> str:
    words = [*flags, "--", name] if name.startswith("-") else [name, *flags]
    return shlex.join(["kvet", "check", *words])
