"""What a candidate claims to take, and the findings that its author waives."""

from typing import Annotated, Any

from pydantic import (
    Field,
    field_validator,
)

from kvet_schemas.base import Input, added
from kvet_schemas.findings import KindName
from kvet_schemas.modes import ModeOrGroup
from kvet_schemas.names import (
    FLOAT_DTYPES,
    Distinct,
    FloatDType,
    LayoutName,
    Listed,
)

DTypes = Annotated[list[FloatDType], Listed, Distinct]


class Waiver(Input):
    """Findings that match every given field no longer fail the job. Reports still show them."""

    kind: KindName
    reason: str = Field(max_length=1000)
    argument: str | None = None
    mode: ModeOrGroup | None = None
    file: str | None = None
    line: int | None = None

    @field_validator("reason")
    @classmethod
    def _not_blank(cls, reason: str) -> str:
        if not reason.strip():
            raise ValueError("a waiver needs its reason")
        return reason


class Intent(Input):
    """What a candidate claims. Generated cases keep to it; named cases need not."""

    dtypes: DTypes = Field(list(FLOAT_DTYPES), min_length=1)
    mixed_dtypes: bool = True
    layouts: dict[str, Annotated[list[LayoutName], Listed]] = Field(
        {},
        description="Layouts beside contiguous, for an input, for `grad`, or for `*`, all others. "
        "A plain list stands for `*`.",
    )
    overwrites_grad: bool = Field(False, description="Backward may write the incoming gradient.")
    backward: bool | None = Field(None, description="Null: checked if the candidate has one.")
    waivers: list[Waiver] = Field([], max_length=100)
    batch_invariant: bool = added(False, description="A row has the same bits in any batch.")
    deterministic: bool = added(False, description="Repeated calls give the same bits.")
    tf32: bool = added(True, description="False: float32 products must be true float32.")

    @field_validator("layouts", mode="before")
    @classmethod
    def _for_all(cls, layouts: Any) -> Any:
        return {"*": layouts} if isinstance(layouts, list | str) else layouts

    def takes(self, tensor: str, layout: str) -> bool:
        allowed = self.layouts.get(tensor, self.layouts.get("*"))
        return allowed is None or layout == "contiguous" or layout in allowed
