from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from kvet_schemas.base import Model, explain
from kvet_service.github.signing import is_signed
from kvet_service.lab import TheLab

router = APIRouter(prefix="/v1/github", tags=["github"])


class Receipt(Model):
    detail: str


@router.post("/webhook", status_code=202)
async def webhook(
    lab: TheLab,
    request: Request,
    signature: Annotated[str, Header(alias="X-Hub-Signature-256")] = "",
    event: Annotated[str, Header(alias="X-GitHub-Event")] = "",
    delivery: Annotated[str, Header(alias="X-GitHub-Delivery", max_length=200)] = "",
) -> Receipt:
    """For the GitHub App. What a delivery asks for is stored before this answers."""
    if lab.bot is None:
        raise HTTPException(
            401, "no signature is valid, as this lab has no GitHub App; set KVET_GITHUB_APP_ID"
        )
    payload = await request.body()
    if not is_signed(payload, signature, lab.bot.settings.github_webhook_secret.get_secret_value()):
        raise HTTPException(401, "the signature does not fit KVET_GITHUB_WEBHOOK_SECRET")
    if not event or not delivery:
        raise HTTPException(400, "send the headers X-GitHub-Event and X-GitHub-Delivery")
    try:
        return Receipt(detail=await run_in_threadpool(lab.bot.receive, delivery, event, payload))
    except ValidationError as error:
        cause = explain(error.errors())[0]
        raise HTTPException(400, f"this is not a payload of {event}: {cause}") from None
