"""Builds the request that checks a solution of a public benchmark's problem."""

from pathlib import PurePath
from typing import Any

from kvet_schemas.problems import READERS, Problem, suffix_of
from kvet_schemas.project.building import Assembled, Overrides, given_fields
from kvet_schemas.project.bundles import collect
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, Tree, normal, read_text


def read_problem(tree: Tree, path: PurePath) -> dict[str, Any]:
    """The fields of a request that do not depend on the solution."""
    suffix_of(path.name)
    return {"problem": Problem(files={path.name: read_text(tree, path)}, file=path.name)}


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
        solution += f":{READERS[suffix_of(problem['problem'].file)].ENTRY}"
    bundle = collect(tree, [solution], here)
    candidate = {"files": bundle.files, "entry": bundle.entries[0]}
    candidate |= {"args": dict(overrides.args), "env": dict(overrides.env)}
    fields = {"sizes": overrides.sizes, **given_fields(overrides), **problem}
    return Assembled(JobRequest.model_validate(fields | {"candidate": candidate}), bundle.root)
