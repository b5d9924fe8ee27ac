from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from kvet_service.access import AsViewer
from kvet_service.lab import TheLab

router = APIRouter(tags=["health"])


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(lab: TheLab, _: AsViewer) -> PlainTextResponse:
    """In Prometheus's text format."""
    return PlainTextResponse(lab.metrics.text(), media_type="text/plain; version=0.0.4")
