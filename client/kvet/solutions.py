"""The requests of a batch, from a folder of solutions or from a file of JSON Lines."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from kvet.folders import ProblemFolder, files_in
from kvet.project import CheckOptions, assemble_for
from kvet.sources import DISK, read_problem
from kvet_schemas import limits
from kvet_schemas.project import problems
from kvet_schemas.project.building import Assembled, Overrides, anchored, mistakes_named
from kvet_schemas.project.bundles import may_define
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, normal

MOST_MISTAKES = 10
_PATHS = ("problem", "workloads", "reference", "inputs")

Reader = Callable[[], JobRequest]
Track = Callable[[Sequence[Any]], Iterable[Any]]


def read(source: Path, options: CheckOptions, entry: str | None, track: Track) -> list[JobRequest]:
    """`entry` is the name to check in each file. `track` may show how far the reading is."""
    for path in (source, options.problem):
        if path and not path.exists():
            raise SourceError(f"there is no folder or file {path}")
    solutions = _Solutions(_whole(source), options, entry)
    readers = solutions.in_folder() if source.is_dir() else solutions.in_lines()
    if not 0 < len(readers) <= limits.BATCH_JOBS:
        most = f"a batch takes 1 to {limits.BATCH_JOBS:,}"
        raise SourceError(f"{source} has {len(readers):,} solutions, and {most}")
    requests, mistakes = {}, {}
    for name, reader in track(list(readers.items())):
        try:
            with mistakes_named():
                requests[name] = reader()
        except SourceError as error:
            mistakes[name] = str(error)
    # A file that others import is no solution, unless it has the entry too.
    for name in (name for name in readers if _whole(source / name) in solutions.imported):
        if name in mistakes:
            del mistakes[name]
        elif not may_define(requests[name].subject.files, requests[name].subject.entry):
            del requests[name]
    if mistakes:
        raise SourceError(_told(mistakes, len(readers)))
    return list(requests.values())


class _Solutions:
    def __init__(self, source: Path, options: CheckOptions, entry: str | None) -> None:
        self._source, self._options, self._entry = source, options, entry
        self._folder = source if source.is_dir() else source.parent
        self._problems: ProblemFolder | None = None
        if options.problem and options.problem.is_dir():
            self._problems = ProblemFolder(_whole(options.problem), source)
        self._read_problem = cache(read_problem)
        self.imported: set[Path] = set()  # by the solutions read so far

    def in_folder(self) -> dict[str, Reader]:
        options = self._options
        if not (self._entry or options.problem):
            raise SourceError("say what to check in each file, with --entry NAME or --problem")
        given = self._problems.files if self._problems else list(filter(None, [options.problem]))
        named = [Path(at.rpartition(":")[0]) for at in (options.reference, options.inputs) if at]
        others = set(map(_whole, given + named))

        def own(suffix: str) -> list[Path]:
            return [file for file in files_in(self._source, [suffix]) if file not in others]

        # The solutions of a definition may be JSON, whose sources may lie beside them.
        are_defined = any(problem.suffix == ".json" for problem in given)
        files = (own(".json") if are_defined else []) or own(".py")
        names = (file.relative_to(self._source).as_posix() for file in files)
        return {name: partial(self._local, name, None, options) for name in names}

    def in_lines(self) -> dict[str, Reader]:
        lines = enumerate(DISK.read(self._source).split(b"\n"), 1)
        named = {f"{self._source.name}:{number}": line for number, line in lines if line.strip()}
        return {place: partial(self._line, place, line) for place, line in named.items()}

    def _line(self, place: str, line: bytes) -> JobRequest:
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise SourceError(f"it is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise SourceError('a line is a request, or as in {"solution": "a.py", "op": "softmax"}')
        solution, name = fields.pop("solution", None), fields.pop("name", None)
        given = self._options
        fields |= {key: value for key, value in given.fields.items() if value not in (None, [])}
        if solution is None:
            if given.op or given.problem or given.reference or given.inputs or self._entry:
                raise SourceError("it has no `solution`, so no option may name its op or its entry")
            request = JobRequest.model_validate(fields)
            return _named(request, name, place)
        op = fields.pop("op", None)
        problem, workloads, reference, inputs = (
            _path(key, fields.pop(key, None)) for key in _PATHS
        )
        options = CheckOptions(
            op=given.op or op,
            reference=given.reference or (reference and anchored(reference, self._folder)),
            inputs=given.inputs or (inputs and anchored(inputs, self._folder)),
            problem=given.problem or (self._folder / problem if problem else None),
            workloads=given.workloads or (self._folder / workloads if workloads else None),
            fields=fields,
        )
        return self._local(_path("solution", solution) or "", name, options)

    def _local(self, solution: str, name: object, options: CheckOptions) -> JobRequest:
        request, root, _ = self._assembled(solution, options)
        sent = {Path(root, file) for file in request.subject.files}
        self.imported |= sent - {_whole(self._folder / solution)}
        return _named(request, name, solution)

    def _assembled(self, solution: str, options: CheckOptions) -> Assembled:
        target = str(self._folder / solution)
        target += f":{self._entry}" if self._entry and solution.endswith(".py") else ""
        if not options.problem:
            return assemble_for(replace(options, target=target))
        problem = self._problems.problem_of(solution) if self._problems else options.problem
        chosen = Overrides(
            options.op, options.reference, fields=options.fields, inputs=options.inputs
        )
        read = self._read_problem(problem, options.workloads)
        return problems.for_solution(DISK, target, read, chosen, Path.cwd())


def _named(request: JobRequest, name: object, place: str) -> JobRequest:
    name = name or request.origin.kernel or place
    origin = request.origin.model_copy(update={"kernel": str(name)[-200:]})
    return request.model_copy(update={"origin": origin})


def _path(key: str, value: object) -> str | None:
    if not isinstance(value, str | None):
        raise SourceError(f"in a line with a `solution`, `{key}` is a path")
    return value


def _whole(path: Path) -> Path:
    return Path(normal(path.absolute()))


def _told(mistakes: dict[str, str], count: int) -> str:
    if len(mistakes) == count > 1 and len(set(mistakes.values())) == 1:  # as in an option
        return next(iter(mistakes.values()))
    lines = [f"{name}: {cause}" for name, cause in mistakes.items()]
    more = [f"and {len(lines) - MOST_MISTAKES:,} more"] * (len(lines) > MOST_MISTAKES)
    return "\n".join(["nothing was sent, because of", *lines[:MOST_MISTAKES], *more])
