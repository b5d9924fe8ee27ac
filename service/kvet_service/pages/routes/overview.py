from fastapi import APIRouter, Request, Response

from kvet_service.lab import TheLab
from kvet_service.pages.rendering import render
from kvet_service.store import listing

router = APIRouter()

WAITING, VERDICTS = 10, 15


@router.get("/")
def overview_page(request: Request, lab: TheLab) -> Response:
    workers = lab.workers.known()
    held = [slot.job_id for worker in workers for slot in worker.slots if slot.job_id]
    waiting, lengths = lab.queue.head(WAITING, [worker for worker in workers if worker.online])
    return render(
        request,
        "overview.html",
        workers=workers,
        running=listing.progress(lab.database, held),
        waiting=waiting,
        lengths=lengths,
        verdicts=listing.latest_verdicts(lab.database, VERDICTS),
        is_new=listing.is_empty(lab.database),
    )
