from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from kvet_service.pages.reference import models, operations
from kvet_service.pages.rendering import render

router = APIRouter()


@router.get("/openapi.json")
def openapi(request: Request) -> Response:
    return JSONResponse(request.app.state.api.openapi())


@router.get("/docs")
def reference_page(request: Request) -> Response:
    document = request.app.state.api.openapi()
    return render(request, "reference.html", tags=operations(document), models=models(document))
