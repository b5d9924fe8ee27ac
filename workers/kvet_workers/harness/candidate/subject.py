"""What a process checks: one candidate, loaded, beside its op's inputs and reference."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from kvet_workers.harness import places, watchdog
from kvet_workers.harness.candidate import loading, modules, namesakes
from kvet_workers.harness.candidate.call import Call
from kvet_workers.harness.candidate.callee import Callee
from kvet_workers.harness.faults import BadInput, Fault, Rejected, Skip, TooBig
from kvet_workers.harness.hooks import errors, redefinitions
from kvet_workers.harness.inputs import function
from kvet_workers.harness.inputs.arguments import Arguments, Source
from kvet_workers.harness.inputs.function import FunctionSource, at
from kvet_workers.harness.inputs.recorded import RecordedSource
from kvet_workers.harness.inputs.table import TableSource
from kvet_workers.harness.native.code import NativeCode

if TYPE_CHECKING:
    from kvet_workers.commands import Assignment, Case
    from kvet_workers.harness.numerics.oracle import Oracle

REFERENCE = "the reference"
# On a larger case the op's own code may honestly take long.
_QUICK_ELEMENTS = 2**18


class Subject:
    def __init__(
        self, assignment: Assignment, root: Path | None, given: Mapping[str, Any] | None = None
    ) -> None:
        """`root` holds the submitted files, if any. `given` holds entries that need no import."""
        self.assignment, self.root, self._given = assignment, root, given or {}
        self.running: str | None = None  # the part of the op's own code that runs just now
        self.paces: dict[object, float] = {}  # each kernel's least seconds for a program
        self.written_by_reference: set[str] | None = None  # on the example
        self.oracle: tuple[object, Oracle] | None = None  # the latest case, and its first call's
        self.timers: dict[str, list[Any]] = {}  # of the case that `bench` timed last
        self.native = NativeCode(root)
        self._imports: dict[str, namesakes.Imports] = {}  # by role
        self._redefined: set[str] = set()  # custom ops, by the candidate's files

    def load(self) -> None:
        os.environ.update(self.assignment.env)
        if self.root:
            places.add_source_root(self.root)
            self._arrange_imports(self.root)
        with watchdog.watching(self.assignment.long_limit_s):
            # The candidate last, or a custom op in another file would replace its own.
            with redefinitions.noted() as lost:
                _ = self.source, self.reference
            if lost and self.assignment.entry in self._given:
                raise BadInput(f"the op's own files redefine `{min(lost)}`; rename it in one place")
            with redefinitions.noted() as self._redefined:
                _ = self.candidate
            if self.assignment.op.table:
                self.require_fit(self._table_example, self.assignment.example, "meta")

    @cached_property
    def source(self) -> Source:
        if self.assignment.op.calls:
            return RecordedSource(self.assignment)
        if not (entry := self.assignment.op.function):
            return TableSource(self.assignment)
        return FunctionSource(self.assignment, self._op_s_own(function.ROLE, entry), self.watched)

    @cached_property
    def reference(self) -> Callee:
        """With none, the candidate stands for it: a module then brings its own parameters."""
        if not (entry := self.assignment.op.reference):
            return self.candidate
        return Callee(self._op_s_own(REFERENCE, entry), entry, self.assignment)

    @cached_property
    def candidate(self) -> Callee:
        entry = self.assignment.entry
        return Callee(self._imported(entry), entry, self.assignment)

    def arguments(self, case: Case, variant: int = 0) -> Arguments:
        return self.with_state(self.source.arguments(case, variant), case, variant)

    def with_state(self, arguments: Arguments, case: Case, variant: int = 0) -> Arguments:
        """A reference that is a module brings the parameters and buffers that the op does not."""
        if not self.reference.is_module:
            return arguments
        seed, on_gpu = self.assignment.seed + variant, self.assignment.device == "cuda"
        with self._as_own(REFERENCE), torch.random.fork_rng([0] if on_gpu else []):
            torch.manual_seed(seed)
            reference = self.reference.built(arguments, case)
        shared = self.candidate_s_state(arguments, case)
        return modules.with_state(arguments, reference, shared, case, seed)

    def candidate_s_state(self, arguments: Arguments, case: Case) -> Collection[str]:
        own = self.candidate.built(arguments, case).module if self.candidate.is_module else None
        return own.state_dict().keys() if own else ()

    def reference_for(self, arguments: Arguments, case: Case, device: str | None = None) -> Call:
        with self._as_own(REFERENCE):
            call = self.reference.fit(arguments, case, device)
            if self.assignment.op.table:  # a function may also make a kernel's scratch space
                self.reference.require_tensors(call, arguments)
            call.invoke = self._apart(REFERENCE)(call.invoke)  # it may import when it is called
            return call

    def require_fit(self, arguments: Arguments, case: Case, device: str | None = None) -> None:
        call = self.candidate.fit(arguments, case)
        self.candidate.require_tensors(call, arguments)
        used = call.takes | self.reference_for(arguments, case, device).takes | {*arguments.tree}
        if unused := self.assignment.args.keys() - used:
            hint = loading.did_you_mean(min(unused), call.parameter_names)
            raise self.candidate.misfit(arguments, f"it takes no argument `{min(unused)}`", hint)

    @contextmanager
    def watched(self, role: str, case: Case | None = None) -> Iterator[None]:
        """A hang in this block is not the candidate's."""
        limits, outer = self.assignment, self.running
        is_quick = case is not None and case.elements <= _QUICK_ELEMENTS
        self.running = role
        try:
            with (
                watchdog.watching(limits.hang_limit_s if is_quick else limits.long_limit_s),
                self._apart(role),
            ):
                yield
        finally:
            self.running = outer

    @contextmanager
    def asking_reference(self, case: Case) -> Iterator[None]:
        try:
            with self.watched(REFERENCE, case):
                yield
        except (Skip, BadInput):
            raise
        except (Exception, SystemExit) as error:
            if errors.is_out_of_memory(error):
                raise TooBig("the case is too big for this device's free memory") from error
            place = at(errors.location(error) or self.reference.place)
            reason = f"{REFERENCE} does not take this case: {errors.summary(error)}{place}"
            raise Rejected(reason) from error

    def hung(self, fault: Fault) -> Fault | BadInput:
        """What the watchdog's finding means, by whose code was running."""
        if not self.running:
            return fault
        return BadInput(f"{self.running} hangs: {fault.message.split(',')[0]}{at(fault.location)}")

    @cached_property
    def table_fit(self) -> dict[str, list[str]]:
        """What of a table cannot be varied, as the fields of `Loaded`."""
        op, example = self.assignment.op, self.assignment.example
        if not op.table:
            return {}
        call = self.candidate.fit(self._table_example, example)
        shared = call.takes & self.reference_for(self._table_example, example, "meta").takes
        optional = [name for name, spec in op.table.items() if spec.optional]
        return {
            "fixed_scalars": [name for name in op.scalars if name not in shared],
            "absent_inputs": [n for n in op.table if n not in call.takes or n in call.overrides],
            "optional_inputs": [name for name in optional if call.binding.allows_none(name)],
        }

    @cached_property
    def _table_example(self) -> Arguments:
        assert isinstance(self.source, TableSource)
        example = self.assignment.example
        return self.with_state(self.source.arguments(example, 0, "meta"), example)

    def _arrange_imports(self, root: Path) -> None:
        op, entry = self.assignment.op, self.assignment.entry
        roles = {function.ROLE: op.function, REFERENCE: op.reference}
        own = {role: at for role, at in roles.items() if at and at not in self._given}
        found = namesakes.arrange(root, None if entry in self._given else entry, [*own.values()])
        self._imports = {role: found[at] for role, at in own.items()}

    @contextmanager
    def _apart(self, role: str) -> Iterator[None]:
        """In this block, the op's own code does not get the candidate's in place of its own."""

        def defined_twice(name: str) -> BadInput:
            return BadInput(f"{role} calls `{name}`, which the candidate redefines; rename one")

        with self._imports.get(role, namesakes.Imports()).in_force(), ExitStack() as stack:
            if self._redefined:
                stack.enter_context(redefinitions.Forbidding(self._redefined, defined_twice))
            yield

    def _imported(self, entry: str) -> Any:
        return self._given[entry] if entry in self._given else loading.load(self.root, entry)

    def _op_s_own(self, role: str, entry: str) -> Any:
        file = entry.rpartition(":")[0]
        if file == self.assignment.entry.rpartition(":")[0] and entry not in self._given:
            self._imported(self.assignment.entry)  # if their file does not load, that is its fault
        with self.watched(role), self._as_own(role):
            return self._imported(entry)

    @contextmanager
    def _as_own(self, role: str) -> Iterator[None]:
        """A fault in this block is not the candidate's."""
        try:
            with self._apart(role):
                yield
        except Fault as fault:
            hint = f" {fault.hint}" if fault.hint else ""
            message = f"{role} cannot be used: {fault.message}{at(fault.location)}.{hint}"
            raise BadInput(message.removesuffix(".")) from fault
