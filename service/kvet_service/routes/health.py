import asyncio
from collections.abc import Callable

from fastapi import APIRouter, Response

from kvet_schemas.base import Model
from kvet_service.lab import TheLab

router = APIRouter(tags=["health"])

# A frozen server accepts a connection and then says nothing.
PATIENCE_S = 3


class Health(Model):
    database: bool
    broker: bool


@router.get("/healthz", responses={503: {"model": Health}})
async def health(lab: TheLab, response: Response) -> Health:
    """503 while the database or the broker does not answer, or the database's disk is full."""
    database, broker = await asyncio.gather(
        _answers(lab.database.ping), _answers(lab.scheduler.ping_broker)
    )
    found = Health(database=database, broker=broker)
    response.status_code = 200 if found.database and found.broker else 503
    return found


async def _answers(ping: Callable[[], None]) -> bool:
    try:
        await asyncio.wait_for(asyncio.to_thread(ping), PATIENCE_S)
    except Exception:
        return False
    return True
