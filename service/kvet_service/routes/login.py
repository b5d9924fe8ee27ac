from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import RedirectResponse

from kvet_service.access import COOKIE
from kvet_service.lab import TheLab

router = APIRouter(include_in_schema=False)


@router.get("/login")
def login(lab: TheLab, request: Request, token: str = "") -> RedirectResponse:
    if not lab.tokens.holder(token):
        raise HTTPException(401, "the token is not valid")
    response = RedirectResponse("/docs", 303)
    response.set_cookie(COOKIE, token, httponly=True, secure=request.url.scheme == "https")
    return response
