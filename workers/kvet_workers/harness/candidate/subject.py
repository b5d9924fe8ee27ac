"""What a process checks: one candidate, loaded, beside its op's reference."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kvet_schemas.captures import Stored, read_capture
from kvet_workers.harness import places, watchdog
from kvet_workers.harness.candidate import loading
from kvet_workers.harness.candidate.callee import Callee
from kvet_workers.harness.faults import Skip

if TYPE_CHECKING:
    from kvet_workers.protocol import Assignment


class Subject:
    def __init__(
        self, assignment: Assignment, root: Path | None, given: Mapping[str, Any] | None = None
    ) -> None:
        """`root` holds the submitted files, if any. `given` holds entries that need no import."""
        given = given or {}

        def load(entry: str) -> Any:
            return given[entry] if entry in given else loading.load(root, entry)

        self.assignment = assignment
        self._captures: dict[str, dict[str, Stored]] = {}
        op, args, example = assignment.op, assignment.args, assignment.example
        if root:
            places.add_source_root(root)
        with watchdog.watching(assignment.long_limit_s):
            # First, or a custom op in its file would replace the candidate's of the same name.
            reference = load(op.reference)
            self.candidate = Callee(load(assignment.entry), assignment.entry, op, args, example)
            self.reference = Callee(reference, op.reference, op, args, example)
        used = self.candidate.takes | self.reference.takes | {*op.scalars, *op.table}
        if unused := args.keys() - used:
            hint = loading.did_you_mean(min(unused), self.candidate.parameter_names)
            raise self.candidate.misfit(f"it takes no argument `{min(unused)}`", hint)

    def captured(self, name: str) -> dict[str, Stored]:
        if name not in self.assignment.captures:
            raise Skip(f"the request does not hold the capture {name!r}")
        if name not in self._captures:
            file = base64.b64decode(self.assignment.captures[name])
            self._captures[name] = read_capture(file).tensors
        return self._captures[name]

    @property
    def fixed_scalars(self) -> list[str]:
        """Scalars that cannot be varied, because the candidate or the reference lacks them."""
        shared = self.candidate.takes & self.reference.takes
        return [name for name in self.assignment.op.scalars if name not in shared]

    @property
    def absent_inputs(self) -> list[str]:
        """Optional inputs that are always None."""
        op, args = self.assignment.op, self.assignment.args
        return [name for name in op.table if name not in self.candidate.takes or name in args]

    @property
    def optional_inputs(self) -> list[str]:
        """Inputs that the op and the candidate both allow to be None."""
        inputs = self.assignment.op.table
        return [n for n, spec in inputs.items() if spec.optional and self.candidate.allows_none(n)]
