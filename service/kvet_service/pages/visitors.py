"""Who is looking at a page, and whether a form came from one of ours."""

import secrets
from collections.abc import Callable
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends, HTTPException, Request
from starlette.datastructures import ImmutableMultiDict

from kvet_schemas import limits
from kvet_schemas.access import Principal, Role
from kvet_service.access import SUBMITTERS, VIEWERS, bearer, require
from kvet_service.lab import TheLab
from kvet_service.store.sessions import Sessions
from kvet_service.store.tokens import digest_of

COOKIE = "kvet_session"
MOST_FIELDS = 100

Fields = ImmutableMultiDict[str, str]


class SignedOut(Exception):
    pass


async def _sessions(request: Request) -> Sessions:
    sessions: Sessions = request.app.state.sessions
    return sessions


TheSessions = Annotated[Sessions, Depends(_sessions)]


def signed_in(request: Request, lab: TheLab, sessions: TheSessions) -> Principal:
    if secret := bearer(request):
        holder = lab.tokens.holder(secret)
    else:
        secret = request.cookies.get(COOKIE, "")
        holder = sessions.holder(secret) if secret else None
    if holder is None:
        raise SignedOut
    require(holder, VIEWERS)
    # Another site can make a browser send the cookie, but cannot learn this.
    request.state.visitor, request.state.form_key = holder, digest_of(f"form {secret}")
    return holder


Viewer = Annotated[Principal, Depends(signed_in)]


def _holding(*roles: Role) -> Callable[[Principal], Principal]:
    def visitor(holder: Viewer) -> Principal:
        require(holder, roles)
        return holder

    return visitor


Submitter = Annotated[Principal, Depends(_holding(*SUBMITTERS))]
Admin = Annotated[Principal, Depends(_holding("admin"))]


def from_elsewhere(request: Request) -> bool:
    """Whether the browser says that another site, or another port, started this request."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")


async def read_fields(request: Request, most_bytes: int) -> Fields:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise HTTPException(413, f"the form is past the limit of {most_bytes:,} bytes")
    try:
        pairs = parse_qsl(body.decode(errors="replace"), True, max_num_fields=MOST_FIELDS)
    except ValueError:
        raise HTTPException(413, f"the form is past the limit of {MOST_FIELDS} fields") from None
    return Fields(pairs)


async def _own_form(request: Request, _: Viewer) -> Fields:
    fields = await read_fields(request, limits.REQUEST_BYTES)
    sent = fields.get("form_key", "").encode()
    if not secrets.compare_digest(sent, request.state.form_key.encode()):
        raise HTTPException(
            403, "this form is from another site or an earlier session. Open its page again"
        )
    return fields


OwnForm = Annotated[Fields, Depends(_own_form)]
