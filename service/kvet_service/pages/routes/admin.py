from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from kvet_schemas.access import NewToken, Principal
from kvet_service.lab import Lab, TheLab
from kvet_service.pages.rendering import render
from kvet_service.pages.visitors import Admin, Fields, OwnForm
from kvet_service.store.tokens import NameTaken

router = APIRouter(prefix="/admin")

_CAUSES = {
    "name": "a name has up to 100 letters, digits and `_ . @ -`, and starts with a letter or digit",
    "role": "choose one of these roles",
}


@router.get("")
def admin_page(request: Request, lab: TheLab, _: Admin) -> Response:
    return _page(request, lab, Fields())


@router.get("/tokens")
def after_a_token() -> Response:
    """The page that showed a new token has this address."""
    return RedirectResponse("/admin", 303)


@router.post("/tokens")
def make_token(request: Request, lab: TheLab, _: Admin, form: OwnForm) -> Response:
    typed = {"name": form.get("name", "").strip(), "role": form.get("role", "")}
    try:
        made = lab.tokens.make(Principal.model_validate(typed))
    except ValidationError as error:
        fields = [str(mistake["loc"][0]) for mistake in error.errors()]
        return _page(request, lab, form, 422, **{field: _CAUSES[field] for field in fields})
    except NameTaken as taken:
        return _page(request, lab, form, 409, name=f"a token with this name exists: {taken}")
    return _page(request, lab, Fields(), 201, made)


@router.post("/tokens/revoke")
def revoke_token(lab: TheLab, _: Admin, form: OwnForm) -> Response:
    lab.tokens.revoke(form.get("name", ""))
    return RedirectResponse("/admin", 303)


@router.post("/drain")
def drain_worker(lab: TheLab, _: Admin, form: OwnForm) -> Response:
    lab.workers.drain(form.get("worker", ""), "resume" not in form)
    lab.scheduler.nudge()
    return RedirectResponse("/admin", 303)


def _page(
    request: Request,
    lab: Lab,
    typed: Fields,
    status: int = 200,
    made: NewToken | None = None,
    /,
    **causes: str,
) -> Response:
    response = render(
        request,
        "admin.html",
        status,
        tokens=lab.tokens.all(),
        workers=lab.workers.known(),
        made=made,
        typed=typed,
        causes=causes,
    )
    response.headers["Cache-Control"] = "no-store"  # it may show a secret
    return response
