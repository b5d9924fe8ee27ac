from collections.abc import Callable

from fastapi import APIRouter, Response

from kvet_schemas.base import Model
from kvet_service.lab import TheLab

router = APIRouter(tags=["health"])


class Health(Model):
    database: bool
    broker: bool


@router.get("/healthz", responses={503: {"model": Health}})
def health(lab: TheLab, response: Response) -> Health:
    found = Health(database=_answers(lab.database.ping), broker=_answers(lab.scheduler.ping_broker))
    response.status_code = 200 if found.database and found.broker else 503
    return found


def _answers(ping: Callable[[], None]) -> bool:
    try:
        ping()
    except Exception:
        return False
    return True
