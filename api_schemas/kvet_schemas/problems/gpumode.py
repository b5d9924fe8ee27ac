"""GPU MODE: a task.yml, with the files that it lists beside it under the names that it gives."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from kvet_schemas import limits
from kvet_schemas.base import Model
from kvet_schemas.names import Argument
from kvet_schemas.problems.statement import OwnCase, Statement, case_name, validated
from kvet_schemas.sources import clean_path

ENTRY = "custom_kernel"
REFERENCE = "reference.py"
MOST_CHARACTERS = 2**16  # YAML is slow to parse, and the service waits for it
MOST_DEPTH = 20

_Cases = Annotated[list[dict[str, Argument]], Field(max_length=limits.CASES // 2)]


class _File(Model):
    name: Annotated[str, AfterValidator(clean_path)]
    source: str


class _Config(Model):
    main: str = "eval.py"


class _Task(Model):
    files: list[_File]
    lang: Literal["py"] = "py"
    config: _Config = _Config()
    multi_gpu: bool = False
    tests: _Cases = []
    benchmarks: _Cases = []
    ranking_by: Literal["last", "mean", "geom"] = "last"

    @property
    def sources(self) -> dict[str, str]:
        """We take the place of its `eval.py`."""
        own = (file for file in self.files if not file.source.startswith("@"))
        return {file.name: file.source for file in own if file.name != self.config.main}


def sources(file: str, text: str) -> dict[str, str]:
    """For each file that it needs, the path from the task's folder."""
    return _task(file, text).sources


def read(file: str, files: Mapping[str, str]) -> Statement:
    task, folder = _task(file, files[file]), PurePosixPath(file).parent
    if missing := [name for name in task.sources if str(folder / name) not in files]:
        raise ValueError(f"{file} lists {missing[0]}, but there is no {folder / missing[0]}")
    cases = [
        OwnCase(case_name(kind, number, given), given, is_test, is_timed=kind == "benchmark")
        for kind, listed, is_test in (
            ("test", task.tests, True),
            ("benchmark", task.benchmarks, not task.tests),
        )
        for number, given in enumerate(listed, 1)
    ]
    own = {name: files[str(folder / name)] for name in task.sources}
    name, reference = folder.name or "task", f"{REFERENCE}:ref_kernel"
    return Statement("gpumode", name, own, reference, cases, ranking=task.ranking_by)


def _task(file: str, text: str) -> _Task:
    task = validated(_Task, _parsed(file, text), file)
    if task.multi_gpu:
        raise ValueError(f"{file} needs several GPUs, and a job has one")
    if REFERENCE not in task.sources:
        raise ValueError(f"{file} lists no {REFERENCE} among its `files`")
    if not task.tests and not task.benchmarks:
        raise ValueError(f"{file} has no `tests` and no `benchmarks`")
    return task


def _parsed(file: str, text: str) -> object:
    import yaml  # type: ignore[import-untyped]  # here, as every command would wait for it

    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"{file} is past the limit of {MOST_CHARACTERS:,} characters")
    depth = 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent):  # a few can stand for billions of values
                raise ValueError("write out what its aliases stand for")
            if depth > MOST_DEPTH:
                raise ValueError(f"it is nested deeper than the limit of {MOST_DEPTH}")
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        # A value that does not fit its tag raises whatever its constructor does.
        raise ValueError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
