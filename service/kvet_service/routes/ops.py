from fastapi import APIRouter

from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.ops import OpSpec
from kvet_service.access import AsViewer

router = APIRouter(prefix="/v1/ops", tags=["ops"])


@router.get("")
def list_ops(_: AsViewer, all: bool = False) -> list[OpSpec]:
    """The built-in ops. A job's `op` takes a spec of the same form for any other.

    Those with an input function are listed only with `all`, as older clients cannot read them.
    """
    return [op for op in BUILTIN_OPS.values() if all or not op.function]
