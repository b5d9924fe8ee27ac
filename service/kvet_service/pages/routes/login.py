import re
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from kvet_service.access import VIEWERS
from kvet_service.lab import Lab, TheLab
from kvet_service.pages.rendering import lab_url, render
from kvet_service.pages.visitors import (
    COOKIE,
    Fields,
    OwnForm,
    TheSessions,
    from_elsewhere,
    read_fields,
)
from kvet_service.store.sessions import LIFE_S, Sessions

router = APIRouter()

# Anyone may post this form.
MOST_BYTES = 2**14
# What people copy along with a token: the sign-in link, the `export` line, or the header.
_BEFORE_TOKEN = re.compile(r"[?&]token=|KVET_TOKEN=|Bearer ")
_OWN_PATH = re.compile(r"/(?![/\\])[^\x00-\x1f]*")


async def _login_form(request: Request) -> Fields:
    if from_elsewhere(request):
        raise HTTPException(403, "this form is from another site")
    return await read_fields(request, MOST_BYTES)


@router.get("/login")
def login_page(
    request: Request,
    lab: TheLab,
    sessions: TheSessions,
    token: str = "",
    then: Annotated[str, Query(alias="next")] = "/",
) -> Response:
    """A link on another site only fills the form in, or that site could choose who is signed in."""
    if token and not from_elsewhere(request):
        return _sign_in(request, lab, sessions, token, then)
    return _form(request, token, then)


@router.post("/login")
def sign_in(
    request: Request,
    lab: TheLab,
    sessions: TheSessions,
    form: Annotated[Fields, Depends(_login_form)],
) -> Response:
    return _sign_in(request, lab, sessions, form.get("token", ""), form.get("next", "/"))


@router.post("/logout")
def sign_out(request: Request, sessions: TheSessions, _: OwnForm) -> Response:
    sessions.end(request.cookies.get(COOKIE, ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response


def _sign_in(request: Request, lab: Lab, sessions: Sessions, typed: str, then: str) -> Response:
    token = typed.strip()
    if not lab.tokens.holder(token):
        token = _BEFORE_TOKEN.split(token)[-1].strip("\"'")
    if (holder := lab.tokens.holder(token)) is None:
        return _form(request, typed, then, 401, "this token is not valid, or has been revoked")
    if holder.role not in VIEWERS:
        return _form(request, typed, then, 403, f"a {holder.role}'s token cannot open pages")
    response = RedirectResponse(then if _OWN_PATH.fullmatch(then) else "/", 303)
    secure = lab_url(request).startswith("https:")
    secret = sessions.begin(holder, token)
    response.set_cookie(COOKIE, secret, LIFE_S, secure=secure, httponly=True, samesite="lax")
    return response


def _form(request: Request, token: str, then: str, status: int = 200, cause: str = "") -> Response:
    response = render(request, "login.html", status, token=token, then=then, cause=cause)
    response.headers["Cache-Control"] = "no-store"
    return response
