"""The candidate in the entrant: without a reference, and with only the inputs that it is handed."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from kvet_workers.harness import places, watchdog
from kvet_workers.harness.candidate import loading, namesakes
from kvet_workers.harness.candidate.callee import Callee
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.contest.link import Message
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.inputs.arguments import Arguments
from kvet_workers.harness.problems import kernelbench
from kvet_workers.harness.problems.adapter import Function
from kvet_workers.harness.problems.models import Stateless
from kvet_workers.harness.problems.subject import Positional

if TYPE_CHECKING:
    from kvet_workers.commands import Case, Compete

_MISSING = re.compile(r"(?:No module named|NameError: name|cannot import name) '([\w.]+)'")


class Entry(Subject):
    def __init__(self, command: Compete, root: Path, ask: Callable[[Message], Message]) -> None:
        super().__init__(command.assignment, root)
        self._command, self._ask = command, ask
        self._withheld = {Path(file).stem for file in command.withheld}
        self.target: Any = None

    def load_with(self, constants: dict[str, Any], modules: dict[str, str], own: list[str]) -> None:
        """It starts with those of a problem's names that hold no code. `own` are the others."""
        assert self.root
        self._withheld |= {*own}
        names = constants | {name: importlib.import_module(at) for name, at in modules.items()}
        places.add_source_root(self.root)
        namesakes.arrange(self.root, self.assignment.entry, [])
        with watchdog.watching(self.assignment.long_limit_s):
            self.target = loading.load(self.root, self.assignment.entry, names)

    @cached_property
    def candidate(self) -> Callee:
        about = (self.target, self.assignment.entry, self.assignment)
        return Positional(*about, self._to_check) if self._command.is_solution else Callee(*about)

    @cached_property
    def source(self) -> Any:
        return None  # the judge has it

    def arguments(self, case: Case, variant: int = 0) -> Arguments:
        return Arguments(**self._ask({"wants": "arguments", "case": case.id, "variant": variant}))

    def solution(self, model: Message | None) -> Function:
        """A problem's function, or its model as the judge describes it."""
        if model is None:
            return self.target  # type: ignore[no-any-return]
        about = (model["arguments"], model["weights"], self.assignment.device, model["dtype"])
        module: nn.Module = kernelbench.built(self.target, *about)
        return Stateless(module, keeps_state=True) if model["keeps_state"] else module

    def explained(self, fault: Fault) -> Fault:
        """Says so if it failed for want of the op's own code."""
        missing = _MISSING.search(fault.message)
        if not missing or (name := missing[1].rpartition(".")[2]) not in self._withheld:
            return fault
        message = f"it uses `{name}`, of the op's own code, which a contest keeps from it"
        return Fault("cheating", message, location=fault.location)

    def _to_check(self, _weights: int) -> Function:
        """For the modes that need no reference, which must be given some result."""
        function = self.solution(self._ask({"wants": "model"})["model"])
        return lambda *given: given if (result := function(*given)) is None else result
