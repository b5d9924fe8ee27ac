"""The registry of modes. `module` names the mode's file in the harness."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, WithJsonSchema

from kvet_schemas.base import unknown
from kvet_schemas.names import SuiteName

# Which of a suite's cases a mode takes. Each reach includes those before it.
Reach = Literal["typical", "varied", "light", "every"]


@dataclass(frozen=True)
class Mode:
    module: str
    group: str | None
    suite: SuiteName | None  # the smallest that chooses it. None: it runs only by its own name
    reach: Reach | Literal["timed"]
    needs_gpu: bool = False
    tool: bool = False  # a compute-sanitizer tool of the mode's name
    profiler: bool = False  # it needs Nsight Compute
    shrinks: bool = False  # it is quick enough to search for a failure's smallest case
    resizes: bool = False  # it also runs the case with other outer sizes
    slow: bool = False  # so it starts before the others of its kind
    explains_faults: bool = False  # it says more of a CUDA fault that another mode has hit
    adds_values: bool = False  # which callers may never pass, so a crash on them is a warning


MODES: dict[str, Mode] = {
    "bounds": Mode("bounds", "sanitizer", "quick", "every", shrinks=True),
    "eager": Mode("eager", None, "quick", "every", shrinks=True),
    "nonfinite": Mode("nonfinite", None, "standard", "typical", adds_values=True),
    "leaks": Mode("leaks", None, "standard", "typical"),
    "memcheck": Mode(
        "sanitized",
        "sanitizer",
        "standard",
        "light",
        needs_gpu=True,
        tool=True,
        explains_faults=True,
    ),
    "racecheck": Mode("sanitized", "sanitizer", "deep", "varied", needs_gpu=True, tool=True),
    "initcheck": Mode("sanitized", "sanitizer", "deep", "varied", needs_gpu=True, tool=True),
    "synccheck": Mode("sanitized", "sanitizer", "deep", "varied", needs_gpu=True, tool=True),
    "opcheck": Mode("opcheck", "tracing", "standard", "varied", shrinks=True),
    "export": Mode("export", "tracing", "standard", "typical", resizes=True),
    "dynamo": Mode("compiled", "tracing", "standard", "typical", resizes=True),
    "aot_eager": Mode("compiled", "tracing", "standard", "typical"),
    "inductor": Mode("compiled", "tracing", "standard", "typical", slow=True),
    "pipeline": Mode("pipeline", "tracing", "standard", "typical"),
    "cudagraph": Mode("cudagraph", "tracing", "standard", "typical", needs_gpu=True),
    "bench": Mode("bench", None, "standard", "timed"),
    "profile": Mode("profile", None, None, "timed", needs_gpu=True, profiler=True),
}

GROUPS = {
    "sanitizer": [name for name, mode in MODES.items() if mode.group == "sanitizer"],
    "tracing": [name for name, mode in MODES.items() if mode.group == "tracing"],
    "all": [name for name, mode in MODES.items() if mode.suite],
}


def expand(names: list[str]) -> list[str]:
    """Modes and groups as modes, in the registry's order."""
    chosen = {mode for name in names for mode in GROUPS.get(name, [name])}
    return [name for name in MODES if name in chosen]


def _read(typed: object) -> str:
    name = str(typed).strip().lower().replace("-", "_")
    if name not in MODES and name not in GROUPS:
        raise unknown("mode", typed, [*MODES, *GROUPS])
    return name


ModeOrGroup = Annotated[
    str, BeforeValidator(_read), WithJsonSchema({"type": "string", "enum": [*MODES, *GROUPS]})
]
