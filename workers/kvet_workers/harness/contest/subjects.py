"""What a judge checks: the op's own code or a problem here, and the candidate in the entrant."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from inspect import Parameter
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kvet_workers.harness import places
from kvet_workers.harness.candidate import loading, modules, namesakes
from kvet_workers.harness.candidate.call import Call, Outcome
from kvet_workers.harness.candidate.callee import Callee
from kvet_workers.harness.candidate.signatures import Binding
from kvet_workers.harness.candidate.subject import REFERENCE, Subject
from kvet_workers.harness.contest import endings, plain
from kvet_workers.harness.contest.contestant import Contestant
from kvet_workers.harness.contest.link import Message
from kvet_workers.harness.faults import BadInput
from kvet_workers.harness.inputs import function, trees
from kvet_workers.harness.inputs.arguments import Arguments
from kvet_workers.harness.problems.adapter import Function
from kvet_workers.harness.problems.kernelbench import KernelBench
from kvet_workers.harness.problems.subject import Solution

if TYPE_CHECKING:
    from kvet_workers.commands import Assignment, Case, Judge


class JudgedOp(Subject):
    def __init__(self, command: Judge, root: Path, contestant: Contestant) -> None:
        super().__init__(command.assignment, root)
        self.contestant = contestant

    @cached_property
    def loaded(self) -> Message:
        return self.contestant.load({"constants": {}, "modules": {}, "own": []})

    @cached_property
    def candidate(self) -> _Remote:
        return _Remote(self.contestant, self.loaded, self.assignment)

    def candidate_s_state(self, arguments: Arguments, case: Case) -> Collection[str]:
        if not self.candidate.is_module:
            return ()
        reply = self.contestant.ask("state", **_without_data(arguments, case))
        with self.contestant.reading():
            return list(map(str, reply["names"]))

    def _arrange_imports(self, root: Path) -> None:
        op = self.assignment.op
        roles = {function.ROLE: op.function, REFERENCE: op.reference}
        own = {role: entry for role, entry in roles.items() if entry}
        for entry in own.values():
            _require_no_stand_in(root, entry, [*own.values()])
        found = namesakes.arrange(root, None, [*own.values()])
        self._imports = {role: found[entry] for role, entry in own.items()}


class JudgedSolution(Solution):
    def __init__(self, command: Judge, root: Path, contestant: Contestant) -> None:
        super().__init__(command.assignment, root)
        self.contestant, self._head = contestant, command.imports

    @cached_property
    def loaded(self) -> Message:
        names = self.adapter.names_for(self._head)
        names.pop(self.assignment.entry.rpartition(":")[2], None)
        constants = {name: value for name, value in names.items() if _is_constant(value)}
        installed = {name: value.__name__ for name, value in names.items() if _is_library(value)}
        own = [name for name in names if name not in constants and name not in installed]
        return self.contestant.load({"constants": constants, "modules": installed, "own": own})

    @cached_property
    def target(self) -> Any:
        """Stands for the entry, with as many required parameters."""

        def stand_in() -> None:
            raise AssertionError("only the entrant calls the candidate")

        loaded = self.loaded
        with self.contestant.reading():
            count, self._place = min(loaded["required"], 255), endings.place(loaded["place"])
            parameters = [Parameter(f"p{n}", Parameter.POSITIONAL_ONLY) for n in range(count)]
        vars(stand_in)["__signature__"] = inspect.Signature(parameters)
        self.adapter.meet(stand_in)
        return stand_in

    def load(self) -> None:
        super().load()
        self.candidate.place = self._place

    def solution(self, weights: int, keeps_state: bool = False) -> Function:
        model = self.model(weights, keeps_state)
        held, _ = self.contestant.made("build", model=model)

        def call(*arguments: Any) -> Any:
            return self.contestant.call(held, *arguments)

        return call if model else self.adapter.solution(call, weights)

    def model(self, weights: int, keeps_state: bool) -> Message | None:
        """What the entrant needs to build it, if the solution is one."""
        if not isinstance(adapter := self.adapter, KernelBench):
            return None
        with self.asking_problem():
            arguments = adapter.init_arguments(weights)
        about = {"arguments": arguments, "weights": weights, "dtype": adapter.dtype}
        return about | {"keeps_state": keeps_state}

    def _arrange_imports(self, root: Path) -> None:
        pass  # it has none of the solution's files


class _Remote(Callee):
    def __init__(self, contestant: Contestant, loaded: Message, assignment: Assignment) -> None:
        super().__init__(None, assignment.entry, assignment)
        self._contestant = contestant
        with contestant.reading():
            self.place, self.is_module = endings.place(loaded["place"]), bool(loaded["is_module"])

    def fit(self, arguments: Arguments, case: Case, device: str | None = None) -> Call:
        held, reply = self._contestant.made("fit", **_without_data(arguments, case))
        with self._contestant.reading():
            optional, names = {*reply["optional"]}, list(map(str, reply["parameters"]))
            binding = Binding([(_parameter(n in optional), str(n)) for n in reply["takes"]])
        written = [n for n in arguments.tree if n in (*self._op.mutates, *arguments.buffers)]

        def invoke(tree: dict[str, Any]) -> Outcome:
            outcome = self._contestant.call(held, tree)
            with self._contestant.reading():
                return Outcome(outcome[0], {name: outcome[1][name] for name in written})

        args = self._assignment.args
        return _RemoteCall(invoke, binding, None, arguments, {}, args, written, names)

    def built(self, arguments: Arguments, case: Case, device: str | None = None) -> modules.Built:
        raise AssertionError("only the entrant builds the candidate")


@dataclass
class _RemoteCall(Call):
    invoke: Callable[..., Outcome]
    names: list[str]

    @property
    def parameter_names(self) -> list[str]:
        return self.names

    def __call__(self, *tensors: Tensor) -> Outcome:
        return self.invoke(self.arguments.holding(tensors))


def _require_no_stand_in(root: Path, entry: str, entries: list[str]) -> None:
    """A file that came with the candidate could take the name of a library that the op imports."""
    own = [root / each.rpartition(":")[0] for each in entries]
    for folder in chain(*loading.folders_of(root, entry)):
        for path in folder.glob("*"):
            name = path.name.removesuffix(".py")
            is_the_op_s = any(file.is_relative_to(path) for file in own)
            if name.isidentifier() and not is_the_op_s and find_spec(name):
                sent = path.relative_to(root)
                raise BadInput(f"in a contest, {sent} cannot stand in for the installed `{name}`")


def _without_data(arguments: Arguments, case: Case) -> Message:
    def blank(leaf: Any) -> Any:
        return torch.empty_like(leaf, device="meta") if isinstance(leaf, Tensor) else leaf

    return {
        "arguments": fields_of(arguments) | {"tree": trees.mapped(blank, arguments.tree)},
        "case": plain.pickled(case),
    }


def fields_of(arguments: Arguments) -> Message:
    return {name: getattr(arguments, name) for name in arguments.__dataclass_fields__}


def _parameter(allows_none: bool) -> Parameter:
    return Parameter("it", Parameter.KEYWORD_ONLY, default=None if allows_none else Parameter.empty)


def _is_constant(value: Any) -> bool:
    kinds = (bool, int, float, str, type(None), torch.dtype, torch.device)
    return all(isinstance(leaf, kinds) for _, leaf in trees.leaves(value))


def _is_library(value: Any) -> bool:
    return inspect.ismodule(value) and not places.short_name(getattr(value, "__file__", None) or "")
