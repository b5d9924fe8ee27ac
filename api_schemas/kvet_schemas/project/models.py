"""kvet.toml: a project's ops and kernels."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from kvet_schemas.base import Input, unknown
from kvet_schemas.builtin_ops import BUILTIN_OPS, builtin_op
from kvet_schemas.cases import Case
from kvet_schemas.names import Argument, Device, Identifier, Suite, one_of
from kvet_schemas.ops import OpSpec
from kvet_schemas.requests import AllowedOps, Env, Intent, Modes, Shapes, Sizes
from kvet_schemas.sources import Entry, Reference

FILE_NAME = "kvet.toml"
FailOn = Literal["any", "new"]


class Kernel(Intent):
    entry: Entry
    op: str | None = Field(None, description="By default the op with the kernel's name.")
    args: dict[Identifier, Argument] = {}
    env: Env = {}
    reference: Reference | None = None
    files: list[str] = Field([], description="Patterns of files to send that no import names.")
    watch: list[str] = Field([], description="Patterns of other files that it depends on.")
    shapes: Shapes = []
    sizes: Sizes = {}
    cases: list[Case] = []
    pinned: list[Case] = []
    modes: Modes = []
    suite: Suite | None = None
    strict: bool = False
    contest: bool = False
    allowed_ops: AllowedOps = []
    device: Device | None = None
    card: str | None = None
    timeout_s: float | None = None
    regression_threshold: float | None = None
    fail_on_regression: bool = False

    @model_validator(mode="before")
    @classmethod
    def _no_keys_of_an_op(cls, data: Any) -> Any:
        for key in ("inputs", "mutates", "independent") if isinstance(data, dict) else ():
            if key in data:
                raise ValueError(f"`{key}` belongs to the kernel's op: put it under [ops.NAME]")
        return data

    @property
    def intent(self) -> Intent:
        return Intent(**{name: getattr(self, name) for name in Intent.model_fields})


class Reviewing(Input):
    """How the GitHub bot judges a pull request."""

    fail_on: Annotated[FailOn, one_of("value", FailOn)] = Field(
        "any", description="With `new`, findings that the base has too do not fail the check."
    )


class Project(Input):
    ops: dict[str, OpSpec] = {}
    kernels: dict[str, Kernel] = {}
    github: Reviewing = Reviewing()

    @model_validator(mode="after")
    def _name_ops(self) -> Self:
        self.ops = {name: OpSpec(**dict(op) | {"name": name}) for name, op in self.ops.items()}
        self.kernels = {name: self.with_its_op(name, k) for name, k in self.kernels.items()}
        return self

    @property
    def op_names(self) -> list[str]:
        return list(self.ops)

    def op(self, name: str) -> OpSpec | str:
        """One of the project's ops, or the name of a built-in one."""
        if name in self.ops:
            return self.ops[name]
        try:
            return builtin_op(name).name
        except ValueError:
            raise unknown("op", name, dict.fromkeys([*self.op_names, *BUILTIN_OPS])) from None

    def with_its_op(self, name: str, kernel: Kernel) -> Kernel:
        """A kernel that names no op takes the one with its own name. Raises for an unknown op."""
        kernel.op = kernel.op or (name if name in self.op_names else None)
        if kernel.op:
            self.op(kernel.op)
        return kernel
