"""Which kernels a candidate's files define, and which of them a check ran."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kvet_schemas import cuda_source
from kvet_schemas.kernel_definitions import definitions_in
from kvet_workers.harness import places
from kvet_workers.harness.compiler.binaries import Binary
from kvet_workers.harness.hooks.autotuning import Tuning
from kvet_workers.harness.hooks.launches import Launch, helpers_of
from kvet_workers.harness.hooks.observer import SeenLaunch
from kvet_workers.harness.places import Place


def defined(files: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Read from the source, so that a kernel counts even if its file is never imported."""
    for file, text in files.items():
        in_triton = definitions_in(text if file.endswith(".py") else "")
        for name, line in (*in_triton, *cuda_source.kernels_in(text)):
            place = Place(file, line, text.split("\n")[line - 1].strip()[:300])
            yield {"name": name, "location": vars(place)}


class Launches:
    """The kernels that one check launched, and the helpers that those refer to."""

    def __init__(self) -> None:
        self._kernels: dict[Callable[..., Any], None] = {}
        self._helpers: dict[Callable[..., Any], None] = {}
        self.native: dict[str, Place | None] = {}  # each one's definition

    def note_native(self, seen: list[SeenLaunch]) -> None:
        self.native |= {launch.name: launch.definition for launch in seen if not launch.function}

    def note(self, launch: Launch) -> None:
        self._kernels[launch.kernel.fn] = None
        self._helpers |= dict.fromkeys(helpers_of(launch))

    @property
    def name_a_product(self) -> bool:
        return any("dot" in f.__code__.co_names for f in self._kernels | self._helpers)

    def report(
        self, tuning: Tuning, left_out: list[Binary], judged: bool
    ) -> Iterator[dict[str, Any]]:
        """`judged` says whether the results of the configurations that it used were compared."""
        for name, defined_at in self.native.items():
            if defined_at:
                yield {"name": name, "location": vars(defined_at), "use": "launched"}
        for function in self._kernels | self._helpers:
            if place := places.definition(function):
                code = function.__code__
                used = [label for owner, label in tuning.used if owner.__code__ is code]
                tried = [c.label for c in tuning.choices if c.function.__code__ is code]
                tried += [binary.label for binary in left_out if binary.function.__code__ is code]
                yield {
                    "name": function.__name__,
                    "location": vars(place),
                    "use": "launched" if function in self._kernels else "called",
                    "judged": list(dict.fromkeys(used if judged else [])),
                    "unjudged": list(dict.fromkeys([*tried, *used])),
                }
