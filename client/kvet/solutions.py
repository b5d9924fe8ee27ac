"""The requests of a batch, from a folder of solutions or from a file of JSON Lines."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kvet.project import CheckOptions, assemble_for
from kvet.sources import DISK
from kvet_schemas import limits
from kvet_schemas.problems import READERS
from kvet_schemas.project.building import anchored, mistakes_named
from kvet_schemas.project.bundles import may_define
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, normal

MOST_MISTAKES = 10
# As KernelBench names what it generates: `level_1_problem_19_sample_0_kernel.py`.
_LEVEL, _NUMBER = re.compile(r"level_?(\d+)"), re.compile(r"problem_?(\d+)")

Reader = Callable[[], JobRequest]
Track = Callable[[Sequence[Any]], Iterable[Any]]


def read(source: Path, options: CheckOptions, entry: str | None, track: Track) -> list[JobRequest]:
    """`entry` is the name to check in each file. `track` may show how far the reading is."""
    if not source.exists():
        raise SourceError(f"there is no folder or file {source}")
    if options.problem and not options.problem.exists():
        raise SourceError(f"there is no folder or file {options.problem}")
    solutions = Solutions(options, entry)
    readers = solutions.in_folder(source) if source.is_dir() else solutions.in_lines(source)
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
    for name in solutions.imported(source, readers) if source.is_dir() else []:
        if name in mistakes:
            del mistakes[name]
        elif not may_define(requests[name].subject.files, requests[name].subject.entry):
            del requests[name]
    if mistakes:
        raise SourceError(_told(mistakes, len(readers)))
    return list(requests.values())


class Solutions:
    def __init__(self, options: CheckOptions, entry: str | None) -> None:
        self._options, self._entry = options, entry
        self._problems: dict[str, list[Path]] = {}
        self._files: dict[str, set[Path]] = {}  # that each solution is sent with
        if options.problem and options.problem.is_dir():
            for path in _files_in(options.problem, READERS):
                for name in {path.stem, *re.findall(r"^\d+(?=_)", path.stem)}:
                    self._problems.setdefault(name, []).append(path)

    def in_folder(self, folder: Path) -> dict[str, Reader]:
        options = self._options
        if not (self._entry or options.problem):
            raise SourceError("say what to check in each file, with --entry NAME or --problem")
        named = [at.rpartition(":")[0] for at in (options.reference, options.inputs) if at]
        others = {_whole(path) for path in (*map(Path, named), options.problem) if path}
        others |= {_whole(path) for paths in self._problems.values() for path in paths}
        files = [file for file in _files_in(folder, [".py"]) if _whole(file) not in others]
        names = (file.relative_to(folder).as_posix() for file in files)
        return {name: partial(self._local, folder, name, name, options) for name in names}

    def in_lines(self, file: Path) -> dict[str, Reader]:
        lines = enumerate(DISK.read(file).split(b"\n"), 1)
        return {
            f"{file.name}:{number}": partial(self._line, file, number, line)
            for number, line in lines
            if line.strip()
        }

    def imported(self, folder: Path, names: Iterable[str]) -> list[str]:
        files = {f for name, own in self._files.items() for f in own - {_whole(folder / name)}}
        return [name for name in names if _whole(folder / name) in files]

    def _line(self, file: Path, number: int, line: bytes) -> JobRequest:
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise SourceError(f"it is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise SourceError(
                'a line is a request, or like {"solution": "a.py", "problem": "p.py"}'
            )
        solution, name = fields.pop("solution", None), fields.pop("name", None)
        fields |= {key: v for key, v in self._options.fields.items() if v not in (None, [])}
        if solution is None:
            request = JobRequest.model_validate(fields)
            return _named(request, name or request.origin.kernel or f"{file.name}:{number}")
        options = replace(self._options, op=fields.pop("op", self._options.op), fields=fields)
        if problem := fields.pop("problem", None):
            options.problem = file.parent / _text("problem", problem)
        for key in {"reference", "inputs"} & fields.keys():
            setattr(options, key, anchored(_text(key, fields.pop(key)), _whole(file).parent))
        return self._local(file.parent, _text("solution", solution), name or solution, options)

    def _local(self, folder: Path, solution: str, name: str, options: CheckOptions) -> JobRequest:
        target = str(folder / solution)
        if self._entry and solution.endswith(".py"):
            target += f":{self._entry}"
        problem = options.problem
        if problem and problem == self._options.problem and problem.is_dir():
            problem = self._problem_of(solution)
        request, root, _ = assemble_for(replace(options, target=target, problem=problem))
        self._files[solution] = {Path(root, file) for file in request.subject.files}
        return _named(request, name)

    def _problem_of(self, solution: str) -> Path:
        """The one that its file or a folder of it is named after, or else whose number it bears."""
        path = Path(solution.partition(":")[0])
        names = [path.stem, *reversed(path.parent.parts), *_NUMBER.findall(solution)]
        found = next(filter(None, map(self._problems.get, names)), [])
        level = _LEVEL.findall(solution)[-1:]
        found = [p for p in found if not level or _LEVEL.findall(p.parent.name) in ([], level)]
        if len(found) != 1:
            count = f"{len(found)} problems are" if found else "no problem is"
            raise SourceError(f"{count} named like it in {self._options.problem}")
        return found[0]


def _files_in(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    """With numbers in their order. Names that start with `.` or `_` are passed over."""
    folders, files = ([n for n in names if n[0] not in "._"] for names in DISK.listing(folder))
    found = [folder / name for name in files if Path(name).suffix in suffixes]
    found += [file for name in folders for file in _files_in(folder / name, suffixes)]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _named(request: JobRequest, name: object) -> JobRequest:
    origin = request.origin.model_copy(update={"kernel": str(name)[-200:]})
    return request.model_copy(update={"origin": origin})


def _text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise SourceError(f"beside a `solution`, `{key}` is a path")
    return value


def _whole(path: Path) -> Path:
    return Path(normal(path.absolute()))


def _told(mistakes: dict[str, str], count: int) -> str:
    if len(mistakes) == count > 1 and len(set(mistakes.values())) == 1:  # as in an option
        return next(iter(mistakes.values()))
    lines = [f"{name}: {cause}" for name, cause in mistakes.items()]
    more = [f"and {len(lines) - MOST_MISTAKES:,} more"] * (len(lines) > MOST_MISTAKES)
    return "\n".join(["nothing was sent, because of", *lines[:MOST_MISTAKES], *more])
