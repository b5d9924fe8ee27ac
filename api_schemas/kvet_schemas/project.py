"""kvet.toml: a project's ops and kernels."""

from typing import Self

from pydantic import Field, JsonValue, model_validator

from kvet_schemas.base import Input, unknown
from kvet_schemas.builtin_ops import BUILTIN_OPS, builtin_op
from kvet_schemas.cases import Case
from kvet_schemas.names import Device, Identifier, Suite
from kvet_schemas.ops import OpSpec
from kvet_schemas.requests import Intent, Modes, Shapes
from kvet_schemas.sources import Entry

FILE_NAME = "kvet.toml"


class Kernel(Intent):
    entry: Entry
    op: str | None = Field(None, description="By default the op with the kernel's name.")
    args: dict[Identifier, JsonValue] = {}
    reference: Entry | None = None
    files: list[str] = Field([], description="Patterns of files to send that no import names.")
    shapes: Shapes = []
    cases: list[Case] = []
    modes: Modes = []
    suite: Suite | None = None
    strict: bool = False
    device: Device | None = None
    timeout_s: float | None = None

    @property
    def intent(self) -> Intent:
        return Intent(**{name: getattr(self, name) for name in Intent.model_fields})


class Project(Input):
    ops: dict[str, OpSpec] = {}
    kernels: dict[str, Kernel] = {}

    @model_validator(mode="after")
    def _name_ops(self) -> Self:
        self.ops = {name: OpSpec(**dict(op) | {"name": name}) for name, op in self.ops.items()}
        for name, kernel in self.kernels.items():
            kernel.op = kernel.op or (name if name in self.ops else None)
            if kernel.op:
                self.op(kernel.op)
        return self

    def op(self, name: str) -> OpSpec | str:
        """One of the project's ops, or the name of a built-in one."""
        if name in self.ops:
            return self.ops[name]
        try:
            return builtin_op(name).name
        except ValueError:
            raise unknown("op", name, [*self.ops, *BUILTIN_OPS]) from None
