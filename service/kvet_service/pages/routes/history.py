from fastapi import APIRouter, Request, Response

from kvet_service.lab import TheLab
from kvet_service.pages.rendering import render
from kvet_service.pages.series import series
from kvet_service.store import lineages

router = APIRouter(prefix="/history")

KERNELS, CHARTS = 100, 16


@router.get("")
def kernels_page(request: Request, lab: TheLab, name: str = "") -> Response:
    kernels = lineages.kernels(lab.database, KERNELS, name.strip())
    return render(request, "kernels.html", kernels=kernels, name=name, cut=len(kernels) == KERNELS)


@router.get("/kernel")
def history_page(
    request: Request,
    lab: TheLab,
    name: str,
    repository: str = "",
    card: str = "",
    case: str = "",
    before: str = "",
) -> Response:
    jobs, earlier = lineages.timed_jobs(lab.database, repository or None, name, before or None)
    lines = series(jobs)
    chosen = [line for line in lines if card in ("", line.card) and case in ("", line.case)]
    return render(
        request,
        "history.html",
        asked={"name": name, "repository": repository, "card": card, "case": case},
        before=before,
        earlier=earlier,
        lines=lines,
        shown=chosen[:CHARTS],
        left_out=len(chosen[CHARTS:]),
    )
