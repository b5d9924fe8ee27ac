from typing import Annotated

from fastapi import APIRouter, HTTPException, Path

from kvet_schemas.access import NAME, NewToken, Principal, Token
from kvet_service.access import AsAdmin, AsViewer
from kvet_service.lab import TheLab

router = APIRouter(prefix="/v1/tokens", tags=["tokens"])


@router.post("", status_code=201)
def make(lab: TheLab, _: AsAdmin, holder: Principal) -> NewToken:
    """Its secret is in this answer alone. No two names may differ only in their letter case."""
    return lab.tokens.make(holder)


@router.get("")
def list_tokens(lab: TheLab, _: AsAdmin) -> list[Token]:
    """Without their secrets."""
    return lab.tokens.all()


@router.get("/me")
def me(caller: AsViewer) -> Principal:
    """The name and role of the caller's own token."""
    return caller


@router.delete("/{name}", status_code=204)
def revoke(lab: TheLab, _: AsAdmin, name: Annotated[str, Path(pattern=NAME)]) -> None:
    """The token stops working at once, and so do its sessions."""
    if not lab.tokens.revoke(name):
        raise HTTPException(404, f"there is no token named {name!r}")
