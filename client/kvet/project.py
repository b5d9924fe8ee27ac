"""Makes a job's request from what was typed and from the nearest kvet.toml."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from kvet.sources import DISK, read_problem
from kvet_schemas.base import unknown
from kvet_schemas.project import (
    FILE_NAME,
    ProjectFile,
    assignments,
    building,
    problems,
    read_project,
)
from kvet_schemas.project.building import Assembled, Overrides, anchored
from kvet_schemas.project.reading import NO_KERNELS
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, glob


@dataclass
class CheckOptions:
    """What a user gave on the command line. It overrides the project's file."""

    target: str | None = None
    op: str | None = None
    reference: str | None = None
    args: Sequence[str] = ()
    config: Path | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    python: str | None = None
    only: dict[str, Any] = field(default_factory=dict)  # replaces every choice of cases and modes
    inputs: str | None = None
    mutates: Sequence[str] = ()
    sizes: Sequence[str] = ()
    env: Sequence[str] = ()
    problem: Path | None = None
    workloads: Path | None = None


Typed = CheckOptions  # its name in the first release


class Selection(NamedTuple):
    targets: list[CheckOptions]
    mistakes: Sequence[str] = ()  # they keep something that was asked for from running
    warnings: Sequence[str] = ()  # mistakes in other parts of the project's file
    folders: Sequence[Path] = ()  # whose kernels should all have run


def with_folder(
    options: CheckOptions, targets: list[str]
) -> tuple[CheckOptions, list[str], list[Path]]:
    """A folder stands for all kernels of its kvet.toml. A kernel of the same name goes first."""
    folders = [Path(target) for target in targets if Path(target).is_dir()]
    if (
        options.problem
        or not folders
        or str(folders[0]) in nearest(None, options.config)[0].entries
    ):
        return options, targets, []
    if len(targets) > 1:
        raise SourceError(f"{folders[0]} is a folder, which is checked alone")
    config = options.config or folders[0] / FILE_NAME
    if not config.is_file():
        raise SourceError(
            f"there is no {config}. `pytest --kvet-record` or `kvet run --record` writes one"
        )
    return replace(options, config=config), [], folders


def select(options: CheckOptions, targets: Sequence[str]) -> Selection:
    """With none given, all the kernels of the project that can run, or with no project our own."""
    if options.problem:
        if not targets:
            raise SourceError("name the solution to check, as in `kvet check FILE --problem ...`")
        return Selection([replace(options, target=name) for name in dict.fromkeys(targets)])
    project = nearest(None, options.config)[0]
    if targets or not (project.entries or project.mistakes):
        names = dict.fromkeys(one_name(target, options.config) for target in targets)
        chosen = [replace(options, target=name) for name in names] or [options]
        return Selection(chosen, warnings=project.mistakes)
    chosen, causes = [], {}
    for name in project.kernels:
        try:
            assemble_for(kernel := replace(options, target=name))
            chosen.append(kernel)
        except SourceError as error:
            if str(error) not in project.mistakes:
                causes[name] = str(error)
    if not chosen and len(set(causes.values())) == 1:  # as when the mistake is in an option
        raise SourceError("\n".join([*project.mistakes, *set(causes.values())]))
    mistakes = [*project.mistakes, *(f"kernels.{name}: {cause}" for name, cause in causes.items())]
    if not chosen:
        raise SourceError("\n".join(mistakes))
    return Selection(chosen, mistakes)


def one_name(target: str, config: Path | None) -> str:
    """A kernel's name for its entry, where the current folder's project lists it."""
    if target.lower().endswith(".json"):  # a problem's solution
        return target
    found, folder = nearest(None, config)
    same = (found, folder) == nearest(target, config)
    return (_kernel_name(found, folder, target) if same else None) or target


def files_of(options: CheckOptions) -> list[Path]:
    """Those that the request is made from."""
    request, root, _ = assemble_for(options)
    if options.problem:
        named = filter(None, [options.problem, options.workloads, options.target])
        return [*map(Path, named), *(Path(root, name) for name in request.subject.files)]
    found, folder = nearest(options.target, options.config)
    kernel = found.kernels.get(request.origin.kernel or "")
    others = [file for p in (kernel.watch if kernel else []) for file in glob(DISK, folder, p)]
    others += [(folder if kernel else Path.cwd()) / name for name in request.captures]
    sent = [root / name for name in request.subject.files]
    return [options.config or folder / FILE_NAME, *map(Path, (*sent, *others))]


def request_for(options: CheckOptions) -> JobRequest:
    return assemble_for(options).request


def assemble_for(options: CheckOptions) -> Assembled:
    here = Path.cwd()
    overrides = Overrides(
        op=options.op,
        inputs=options.inputs and _from_here(options.inputs),
        reference=options.reference and _from_here(options.reference),
        mutates=list(options.mutates),
        args=assignments.values("--arg", options.args),
        sizes=assignments.scalars("--size", options.sizes),
        env=assignments.texts("--env", options.env),
        fields=options.fields,
        only=options.only,
    )
    if options.problem:
        with building.mistakes_named():
            problem = read_problem(options.problem, options.workloads)
            solution = os.path.expanduser(options.target or "")  # noqa: PTH111
            return problems.for_solution(DISK, solution, problem, overrides, here)
    if options.workloads:
        raise SourceError("--workloads are those of a --problem")
    project, folder = nearest(options.target, options.config)
    name = _kernel_name(project, folder, options.target)
    is_ours = name is None and options.target is None and options.op not in project.op_names
    if is_ours and (path := options.config or project_file(None)):  # it would pass for theirs
        raise SourceError(f"{path} {NO_KERNELS}")
    with building.mistakes_named():
        if name is not None:
            return building.for_kernel(DISK, project, folder, name, overrides)
        entry = options.target and _from_here(options.target)
        return building.for_entry(DISK, project, folder, entry, overrides, here)


def nearest(target: str | None, config: Path | None = None) -> tuple[ProjectFile, Path]:
    """The project, which is empty if there is no file, and its folder."""
    if path := config or project_file(target):
        return read_project(DISK, path), Path(os.path.normpath(path.absolute())).parent
    return ProjectFile(), Path.cwd()


def project_file(target: str | None) -> Path | None:
    """Above the entry's file, or else above the current folder; never above the repository."""
    file = Path((target or "").partition(":")[0])
    for start in ([file.absolute().parent] if file.is_file() else []) + [Path.cwd()]:
        for folder in (start, *start.parents):
            if (folder / FILE_NAME).is_file():
                return folder / FILE_NAME
            if (folder / ".git").exists():
                break
    return None


def _kernel_name(project: ProjectFile, folder: Path, target: str | None) -> str | None:
    kernels = project.entries
    if target is None:
        if len(kernels) > 1:
            raise SourceError(f"{FILE_NAME} has several kernels; name one of {', '.join(kernels)}")
        return next(iter(kernels), None)
    if target in kernels:
        return target
    if ":" not in target and not target.lower().endswith(".py"):
        none = "" if kernels else f": no {FILE_NAME} lists any. An entry is FILE.py:NAME"
        raise SourceError(f"{unknown('kernel', target, kernels)}{none}")
    wanted = _from_here(target)
    return next((name for name, at in kernels.items() if anchored(at, folder) == wanted), None)


def _from_here(entry: str) -> str:
    return anchored(os.path.expanduser(entry), Path.cwd())  # noqa: PTH111
