"""The files in a folder of solutions or of problems, and which problem each solution is for."""

import re
from collections.abc import Collection
from pathlib import Path

from kvet.sources import DISK
from kvet_schemas.trees import SourceError

# As KernelBench names what it generates: `level_1_problem_19_sample_0_kernel.py`.
_LEVEL, _NUMBER = re.compile(r"level_?(\d+)"), re.compile(r"problem_?(\d+)")
_NAMED_BY_FOLDER = {"task.yml", "task.yaml", "definition.json"}


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """With numbers in their order. Names that start with `.` or `_` are passed over."""
    folders, files = ([n for n in names if n[0] not in "._"] for names in DISK.listing(folder))
    found = [folder / name for name in files if Path(name).suffix in suffixes]
    found += [file for name in folders for file in files_in(folder / name, suffixes)]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


class ProblemFolder:
    def __init__(self, folder: Path, solutions: Path) -> None:
        """The paths are absolute. `solutions` may lie in the folder."""
        self._folder = folder
        self._named: dict[str, list[Path]] = {}
        found = files_in(folder, (".py", ".yml", ".yaml", ".json"))
        if solutions.is_relative_to(folder):
            found = [path for path in found if not path.is_relative_to(solutions)]
        tasks = {path.parent for path in found if path.name in _NAMED_BY_FOLDER}
        for path in found:
            if path.name in _NAMED_BY_FOLDER:
                self._named.setdefault(path.parent.name, []).append(path)
            elif path.parent not in tasks and path.suffix in (".py", ".json"):
                for name in (path.stem, *re.findall(r"^\d+(?=_)", path.stem)):
                    self._named.setdefault(name, []).append(path)
        self.files = found

    def problem_of(self, solution: str) -> Path:
        """The one that its file or a folder of it is named after, or else whose number it bears."""
        path = Path(solution.partition(":")[0])
        names = [path.stem, *reversed(path.parent.parts), *_NUMBER.findall(solution)]
        found = next(filter(None, map(self._named.get, names)), [])
        level = _LEVEL.findall(solution)[-1:]
        found = [p for p in found if not level or _LEVEL.findall(p.parent.name) in ([], level)]
        if len(found) != 1:
            count = f"{len(found)} problems are" if found else "no problem is"
            raise SourceError(f"{count} named like it in {self._folder}")
        return found[0]
