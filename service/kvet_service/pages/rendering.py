"""Templates. Whatever they are given is escaped."""

from http import HTTPStatus

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from kvet_service.pages import sources, wording

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= wording.FILTERS
_templates.globals |= {"excerpt": sources.excerpt, "link": wording.link}


def render(request: Request, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    page = _templates.get_template(template).render(
        path=request.url.path,
        lab_url=str(request.base_url).rstrip("/"),
        status=HTTPStatus(status),
        visitor=getattr(request.state, "visitor", None),
        form_key=getattr(request.state, "form_key", ""),
        **values,
    )
    return HTMLResponse(page, status)
