"""Builds the request that checks a solution of a public benchmark's problem."""

from pathlib import PurePath, PurePosixPath
from typing import Any

from kvet_schemas.problems import Problem, gpumode, reader_of
from kvet_schemas.project.building import Assembled, Overrides, given_fields
from kvet_schemas.project.bundles import collect
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, Tree, normal, read_text


def read_problem(tree: Tree, path: PurePath) -> dict[str, Any]:
    """The fields of a request that do not depend on the solution."""
    path, reader = normal(path), reader_of(path.name)
    file, text = path.name, read_text(tree, path)
    files = {file: text}
    if reader is gpumode:  # a task has the name of its folder
        sources = {n: normal(path.parent / at) for n, at in gpumode.sources(file, text).items()}
        files |= {name: read_text(tree, source) for name, source in sources.items()}
        files = {str(PurePosixPath(path.parent.name, name)): own for name, own in files.items()}
        file = next(iter(files))
    return {"problem": Problem(files=files, file=file)}


def for_solution(
    tree: Tree, solution: str, problem: dict[str, Any], overrides: Overrides, here: PurePath
) -> Assembled:
    """`solution` is a file or an entry, relative to `here`. `problem` is from `read_problem`."""
    for name in ("op", "reference", "inputs", "mutates"):
        if getattr(overrides, name):
            raise SourceError(f"a problem brings its own op, so it takes no `{name}`")
    if tree.is_file(normal(here / solution)) or ":" not in solution:
        if not solution.lower().endswith(".py"):
            raise SourceError(f"{solution} is not a solution: give FILE.py or FILE.py:NAME")
        solution += f":{reader_of(problem['problem'].file).ENTRY}"
    bundle = collect(tree, [solution], here)
    candidate = {"files": bundle.files, "entry": bundle.entries[0]}
    candidate |= {"args": dict(overrides.args), "env": dict(overrides.env)}
    fields = {"sizes": overrides.sizes, **given_fields(overrides), **problem}
    return Assembled(JobRequest.model_validate(fields | {"candidate": candidate}), bundle.root)
