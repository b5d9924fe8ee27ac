from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from kvet_schemas import limits
from kvet_service import handling
from kvet_service.lab import TheLab
from kvet_service.pages.rendering import render
from kvet_service.pages.visitors import OwnForm, Submitter, Viewer
from kvet_service.store import batch_results

router = APIRouter(prefix="/batches")

BATCHES, ROWS = 20, 25

Offset = Annotated[int, Query(ge=0, le=limits.BATCH_JOBS)]


@router.get("")
def batches_page(request: Request, lab: TheLab, before: str = "") -> Response:
    found = batch_results.page(lab.database, BATCHES, before or None)
    return render(request, "batches.html", found=found, is_first=not before)


@router.get("/{batch_id}")
def batch_page(
    request: Request,
    lab: TheLab,
    visitor: Viewer,
    batch_id: str,
    op: str = "",
    ranks: Offset = 0,
    jobs: Offset = 0,
) -> Response:
    batch = batch_results.batch(lab.database, batch_id, jobs, ROWS)
    return render(
        request,
        "batch.html",
        batch=batch,
        ranking=batch_results.ranking(lab.database, batch_id, ranks, ROWS, op or None),
        asked={"op": op, "ranks": ranks or None, "jobs": jobs or None},
        rows=ROWS,
        may_cancel=handling.may_cancel(visitor, batch),
    )


@router.post("/{batch_id}/cancel")
def cancel_batch(lab: TheLab, visitor: Submitter, _: OwnForm, batch_id: str) -> Response:
    handling.cancel_batch(lab, visitor, batch_id)
    return RedirectResponse(f"/batches/{batch_id}", 303)
