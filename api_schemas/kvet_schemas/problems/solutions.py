"""A solution in the JSON of FlashInfer-Bench and SOL-ExecBench, as a candidate."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from kvet_schemas.base import Model
from kvet_schemas.problems.flashinfer import parsed
from kvet_schemas.problems.statement import validated
from kvet_schemas.sources import clean_path

_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
# C++ then takes the way of any other extension.
_LOADER = """from pathlib import Path

from torch.utils.cpp_extension import load

here = Path(__file__).parent
extension = load(
    "solution",
    [str(here / name) for name in {sources!r}],
    extra_cflags={options.cflags!r},
    extra_cuda_cflags={options.cuda_cflags!r},
    extra_ldflags={options.ld_flags!r},
    extra_include_paths=[str(here)],
)
"""


class _Source(Model):
    path: Annotated[str, AfterValidator(clean_path)]
    content: str | None = None


class _Options(Model):
    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = ["-lcuda"]


class _Spec(Model):
    entry_point: str = Field(pattern=r"^.+::\w+$")
    destination_passing_style: bool = True
    language: str | None = None  # SOL-ExecBench has `languages`
    binding: str | None = None
    compile_options: _Options | None = None


class Solution(Model):
    name: str = Field(min_length=1, max_length=200)
    definition: str
    spec: _Spec
    sources: list[_Source] = Field(min_length=1)

    def candidate(self, read: Callable[[str], str]) -> dict[str, Any]:
        """`read` gives the text of a source that has no `content`, and so lies beside it."""
        files = {s.path: read(s.path) if s.content is None else s.content for s in self.sources}
        file, _, name = self.spec.entry_point.rpartition("::")
        if (file := clean_path(file)) not in files:
            raise ValueError(f"its entry point names {file}, which is not among its `sources`")
        if not file.endswith(".py"):
            file, name = "load_solution.py", f"extension.{name}"
            files[file] = self._loader([path for path in files if path.endswith(_COMPILED)])
        elif any("from ." in text for text in files.values()):  # they load as one package
            files = {
                f"solution/{path}": text for path, text in ({"__init__.py": ""} | files).items()
            }
            file = f"solution/{file}"
        passing = self.spec.destination_passing_style
        return {"files": files, "entry": f"{file}:{name}", "destination_passing": passing}

    def _loader(self, sources: list[str]) -> str:
        if (self.spec.binding or ("tvm-ffi" if self.spec.language else "torch")) != "torch":
            raise ValueError('kernelvet builds C++ only with `"binding": "torch"`, not TVM-FFI')
        options = self.spec.compile_options or _Options(cuda_cflags=[], ld_flags=[])
        return _LOADER.format(sources=sources, options=options)


def read_solution(file: str, text: str) -> Solution:
    return validated(Solution, parsed(text, file), file)
