"""What a process checks: one candidate, loaded, beside its op's reference."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from kvet_workers.harness import loading, places, watchdog
from kvet_workers.harness.callee import Callee

if TYPE_CHECKING:
    from kvet_workers.protocol import Assignment


class Subject:
    def __init__(self, assignment: Assignment, root: Path | None) -> None:
        """`root` holds the submitted files, if there are any."""
        self.assignment = assignment
        op, args, example = assignment.op, assignment.args, assignment.example
        if root:
            places.add_source_root(root)
        with watchdog.watching(assignment.long_limit_s):
            candidate = loading.load(root, assignment.entry)
            self.candidate = Callee(candidate, assignment.entry, op, args, example)
            reference = loading.load(root, op.reference)
            self.reference = Callee(reference, op.reference, op, args, example)
        used = self.candidate.takes | self.reference.takes | {*op.scalars, *op.inputs}
        if unused := args.keys() - used:
            hint = loading.did_you_mean(min(unused), self.candidate.parameter_names)
            raise self.candidate.misfit(f"it takes no argument `{min(unused)}`", hint)

    @property
    def fixed_scalars(self) -> list[str]:
        """Scalars that cannot be varied, because the candidate or the reference lacks them."""
        shared = self.candidate.takes & self.reference.takes
        return [name for name in self.assignment.op.scalars if name not in shared]

    @property
    def absent_inputs(self) -> list[str]:
        """Optional inputs that are always None."""
        op, args = self.assignment.op, self.assignment.args
        return [name for name in op.inputs if name not in self.candidate.takes or name in args]

    @property
    def optional_inputs(self) -> list[str]:
        """Inputs that the op and the candidate both allow to be None."""
        inputs = self.assignment.op.inputs
        return [n for n, spec in inputs.items() if spec.optional and self.candidate.allows_none(n)]
