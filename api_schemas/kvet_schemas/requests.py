"""What a job asks for. The models of its parts can be imported from here too."""

from functools import cache, partial
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from kvet_schemas import limits
from kvet_schemas.base import Input, added, unknown
from kvet_schemas.builtin_ops import builtin_op
from kvet_schemas.candidates import Candidate as Candidate
from kvet_schemas.candidates import Env as Env
from kvet_schemas.captured_cases import decoded, described
from kvet_schemas.cases import Case, Dims, complete
from kvet_schemas.intents import DTypes
from kvet_schemas.intents import Intent as Intent
from kvet_schemas.intents import Waiver as Waiver
from kvet_schemas.modes import MODES, ModeOrGroup, expand
from kvet_schemas.names import (
    Device,
    Distinct,
    FloatDType,
    Listed,
    Priority,
    Scalar,
    Shape,
    Suite,
    SuiteName,
)
from kvet_schemas.ops import GRAD, LEADING, OpSpec
from kvet_schemas.problems import Problem
from kvet_schemas.sources import Reference

Modes = Annotated[list[ModeOrGroup], Listed, Distinct]
Shapes = Annotated[
    list[Shape],
    BeforeValidator(lambda typed: [typed] if isinstance(typed, str) else typed),
    Field(max_length=limits.CASES),
]


AllowedOps = Annotated[
    list[Annotated[str, Field(pattern=r"^(\*|[A-Za-z_][A-Za-z0-9_]{0,99})$")]],
    Listed,
    Field(max_length=256),
]


def _one_value(value: object) -> object:
    if isinstance(value, list | dict):
        raise ValueError("a pin is one value; for several, give the op a set or a choice")
    return value


Sizes = Annotated[
    dict[Annotated[str, Field(max_length=80)], Annotated[Scalar, BeforeValidator(_one_value)]],
    Field(max_length=256),
]


class Origin(Input):
    """Where a candidate comes from. Jobs are listed by it, and a kernel's history follows it."""

    kernel: str | None = Field(None, max_length=200, description="Its name in kvet.toml.")
    repository: str | None = Field(None, max_length=200, description="As in `owner/name`.")
    commit: str | None = Field(None, pattern="^[0-9a-f]{7,64}$")
    pull_request: int | None = Field(None, ge=1, lt=2**31)


def _suits_a_problem(mode: str) -> bool:
    """No benchmark traces a solution or trains with it, and a problem's score has its times."""
    return mode in ("eager", "cudagraph") or MODES[mode].group == "sanitizer"


def _suits_a_contest(mode: str) -> bool:
    """A tracer must have the candidate and the reference in one process."""
    return mode in ("eager", "bench") or MODES[mode].group == "sanitizer"


class JobRequest(Input):
    op: str | OpSpec = Field("rmsnorm", description="A built-in op's name, or a spec.")
    candidate: Candidate | None = Field(None, description="By default the lab's own op.")
    reference: Reference | None = Field(None, description="Replaces the op's reference.")
    intent: Intent = Intent()
    shapes: Shapes = Field([], description="Of the op's first input; each runs in each dtype.")
    sizes: Sizes = added({}, description="Pins sizes and other choices of the op, by name.")
    dtypes: DTypes = []
    cases: list[Case] = Field([], max_length=limits.CASES)
    pinned: list[Case] = Field(
        [], max_length=limits.CASES, description="They run too, whatever else does."
    )
    captures: dict[str, str] = Field(
        {}, description="Safetensors files in base64, by name. A stored job does not show them."
    )
    modes: Modes = []
    suite: Suite | None = None
    fail_fast: bool = Field(False, description="No check starts after one has failed.")
    strict: bool = Field(False, description="Refusals and untraceable code fail the job.")
    baseline: Candidate | None = Field(None, description="Timed beside the candidate by `bench`.")
    regression_threshold: float = Field(0.03, ge=0, le=100, description="0.03 is 3% slower.")
    fail_on_regression: bool = False
    device: Device | None = Field(None, description="By default a GPU, if the lab has one.")
    card: str | None = Field(
        None, max_length=100, pattern="[A-Za-z0-9]", description="Words of its name, as in `H100`."
    )
    priority: Priority = Field(
        "normal", description="`high` passes its owner's other jobs; `low` yields to everyone's."
    )
    timeout_s: float = Field(600, gt=0, le=limits.TIMEOUT_S)
    seed: int = Field(0, ge=0, lt=2**63)
    python: str | None = Field(
        None, max_length=100, description="One of the named Python environments of a worker."
    )
    untrusted: bool = Field(False, description="It runs only in a sandbox, and keeps no cache.")
    origin: Origin = Origin()
    problem: Problem | None = added(None, description="A public benchmark's, in place of an op.")
    own_cases: bool = added(
        False, description="Only the problem's own cases and its score, by default in `eager`."
    )
    contest: bool = added(False, description="The candidate may cheat, so it is judged from apart.")
    allowed_ops: AllowedOps = added(
        [],
        description="In a contest: PyTorch's ops that it may call, beside allocation, views and "
        "copies. `*` is all.",
    )

    @field_validator("seed", mode="before")
    @classmethod
    def _no_switch(cls, seed: Any) -> Any:
        if isinstance(seed, bool):
            raise ValueError("a seed is a whole number")
        return seed

    @field_validator("op", mode="wrap")
    @classmethod
    def _read_op(cls, op: Any, _: ValidatorFunctionWrapHandler) -> str | OpSpec:
        # Left to itself, the union would report each mistake once for each of its members.
        return builtin_op(op).name if isinstance(op, str) else OpSpec.model_validate(op)

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        spec = self.spec
        if self.problem:
            self._check_problem(self.problem)
        elif self.own_cases:
            raise ValueError("`own_cases` are a problem's: send a `problem` too")
        for entry in () if self.problem else filter(None, [spec.reference, spec.function]):
            self.subject.require(entry)
        if self.contest:
            self._check_contest(spec)
        elif self.allowed_ops:
            raise ValueError("`allowed_ops` is a setting of a contest: set `contest` too")
        if spec.calls and (self.shapes or self.sizes):
            raise ValueError("recorded calls take no shapes or sizes: record or write another call")
        for name in self.intent.layouts if spec.table else []:
            if name not in (*spec.table, GRAD, "*"):
                raise unknown("input in `layouts`", name, [*spec.table, GRAD, "*"])
        count = len(self.shapes) * len(self.case_dtypes) + len(self.cases) + len(self.pinned)
        if count > limits.CASES:
            raise ValueError(f"{count} cases are past the limit of {limits.CASES} in one job")
        self._read_captures()
        self.named_cases()
        self.model_dump_json()  # raises on text that cannot be stored, such as half a surrogate
        return self

    def _check_problem(self, problem: Problem) -> None:
        if not self.candidate:
            raise ValueError("a problem needs its solution: send a `candidate`")
        fixed: dict[str, object] = {
            "op": self.op != "rmsnorm", "reference": self.reference, "shapes": self.shapes,
            "sizes": self.sizes, "args": self.candidate.args, "layouts": self.intent.layouts,
        }  # fmt: skip
        for name in (name for name, is_given in fixed.items() if is_given):
            raise ValueError(f"a problem fixes its op, sizes and layouts, so it takes no `{name}`")
        if len(self.dtypes) > (problem.statement.format == "kernelbench"):
            raise ValueError("a problem fixes its dtypes; only KernelBench's take one precision")

    def _check_contest(self, spec: OpSpec) -> None:
        if not spec.has_reference:
            raise ValueError("a contest needs a reference")
        if self.baseline:
            raise ValueError("a contest takes no baseline: send it as a job of its own")
        for mode in self.modes:
            if not any(map(_suits_a_contest, expand([mode]))):
                raise ValueError(f"a contest runs eager, bench and the sanitizers, but not {mode}")
        own = [] if self.problem else [spec.reference, spec.function]
        file = self.subject.entry.rpartition(":")[0]
        if file in (entry.rpartition(":")[0] for entry in own if entry):
            raise ValueError(f"in a contest, the reference and inputs cannot lie in {file} too")

    def _read_captures(self) -> None:
        size = sum(map(len, self.captures.values())) // 4 * 3
        if size > limits.CAPTURE_BYTES:
            raise ValueError(f"the captures are past the limit of {limits.CAPTURE_BYTES:,} bytes")
        if unused := self.captures.keys() - self.capture_names:
            raise ValueError(f"no case names the capture {min(unused)[:200]!r}")
        # Many cases may name one capture.
        readers = {name: cache(partial(decoded, text)) for name, text in self.captures.items()}
        spec = self.spec

        def filled_in(case: Case) -> Case:
            if case.capture in readers:
                return described(spec, case, readers[case.capture])
            if case.capture and not case.dims:  # a stored job has the dims, but shows no captures
                raise unknown("capture", case.capture, self.captures)
            return case

        self.cases = list(map(filled_in, self.cases))
        self.pinned = list(map(filled_in, self.pinned))

    @property
    def spec(self) -> OpSpec:
        """The op, with this job's reference and in a table what its `args` and `sizes` pin."""
        if self.problem:  # its cases, like an input function's, are known only once it has run
            entry = (statement := self.problem.statement).reference
            return OpSpec(name=statement.op_name, inputs=entry, reference=entry)
        op = builtin_op(self.op) if isinstance(self.op, str) else self.op
        args = {**(self.candidate.args if self.candidate else {}), **self.sizes}
        scalars = {name: [args[name]] if name in args else v for name, v in op.scalars.items()}
        changes = {"reference": self.reference or op.reference, "scalars": scalars}
        dims = {**op.dims, **self._pinned_dims(op)}
        return OpSpec.model_validate(dict(op) | changes | {"dims": dims})

    def _pinned_dims(self, op: OpSpec) -> dict[str, int]:
        dims, known = {}, [dim for dim in op.dim_names if dim != LEADING]
        for name, size in self.sizes.items() if op.table else []:
            if name in op.derived:
                raise ValueError(f"{name!r} is derived: pin the sizes in {op.derived[name]!r}")
            if name in op.scalars:
                continue
            if name not in known:
                raise unknown("size", name, [*known, *op.scalars])
            if type(size) is not int or size < 0:
                raise ValueError(f"the size {name} takes a whole number, not {size!r}")
            dims[name] = size
        return dims

    @property
    def subject(self) -> Candidate:
        """What the job checks."""
        if self.candidate:
            return self.candidate
        if not (own := self.spec.implementation):
            raise ValueError(f"the lab has no {self.spec.name} of its own: send a `candidate`")
        return Candidate(entry=own)

    @property
    def capture_names(self) -> set[str]:
        own = {case.capture for case in (*self.pinned, *self.cases) if case.capture}
        return own.union(self.problem.statement.captures if self.problem else ())

    @property
    def case_dtypes(self) -> list[FloatDType]:
        return self.dtypes or (["float32"] if self.problem else self.intent.dtypes)

    @property
    def generated_suite(self) -> SuiteName | None:
        return self.suite or (None if self.shapes or self.cases else "standard")

    @property
    def asked_modes(self) -> list[str]:
        if self.contest and self.modes:  # only `eager` sees that the work is its own, and right
            return list(filter(_suits_a_contest, expand([*self.modes, "eager"])))
        return expand(self.modes)

    @property
    def keeps_cache(self) -> bool:
        """In a shared one, a candidate could leave code for a judge, or for another candidate."""
        return not (self.untrusted or self.contest)

    @property
    def must_compare(self) -> bool:
        """Whether a pass also says that the candidate is no slower than its baseline."""
        return self.fail_on_regression and self.baseline is not None

    def modes_on(self, device: Device) -> list[str]:
        modes = self._chosen_modes(device)
        return [*modes, "bench"] if self.must_compare and "bench" not in modes else modes

    def _chosen_modes(self, device: Device) -> list[str]:
        """The modes asked for, or else those of the suite that mean something on `device`."""
        suites = ["quick", "standard", "deep"]
        included = suites[: suites.index(self.suite or "standard") + 1]
        has_reference = self.spec.has_reference
        if self.own_cases:
            return self.asked_modes or ["eager"]
        return self.asked_modes or [
            name
            for name, mode in MODES.items()
            if mode.suite in included
            and (not self.problem or _suits_a_problem(name))
            and (not self.contest or _suits_a_contest(name))
            and (has_reference or not mode.needs_reference)
            and (device == "cuda" or not (mode.needs_gpu or mode.reach == "timed"))
        ]

    def named_cases(self) -> list[Case]:
        spec = self.spec
        dims: Dims = {n: spec.nearest_size(n, 0) for n in self.sizes if n in spec.dims}
        short = [Case(shape=s, dtype=d, dims=dims) for s in self.shapes for d in self.case_dtypes]
        by_id: dict[str, Case] = {}
        for case in (complete(spec, case) for case in [*self.pinned, *short, *self.cases]):
            if by_id.setdefault(case.id, case) != case:
                raise ValueError(f"two different cases have the id {case.id!r}")
        return list(by_id.values())
