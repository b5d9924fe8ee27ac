from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.modes import MODES
from kvet_schemas.names import SHORT_DTYPE
from kvet_service import handling
from kvet_service.lab import Lab, TheLab
from kvet_service.pages.commands import body_of, commands
from kvet_service.pages.draft_files import MOST_FILES, Mistakes, field
from kvet_service.pages.drafts import Built, Draft, build
from kvet_service.pages.rendering import lab_url, render
from kvet_service.pages.visitors import Fields, OwnForm, Submitter
from kvet_service.store import lineages
from kvet_service.store.jobs import NoSuchJob, QueueFull

router = APIRouter(prefix="/new")

KERNELS = 30


@router.get("")
def new_job_page(request: Request, lab: TheLab, _: Submitter, job: str = "") -> Response:
    draft = _draft(Fields({"kernel": "earlier", "job": job} if job else {}))
    return _page(request, lab, draft, quiet=not job)


@router.post("")
def submit_job(request: Request, lab: TheLab, visitor: Submitter, form: OwnForm) -> Response:
    draft = _draft(form)
    try:
        job = lab.jobs.add(_built(lab, draft).request, visitor.name)
    except Mistakes:
        return _page(request, lab, draft, 422)
    except QueueFull as error:
        return _page(request, lab, draft, 429, refusal=f"{error}; cancel some, or wait")
    handling.accepted(lab, job)
    return RedirectResponse(f"/jobs/{job.id}", 303)


@router.post("/preview")
def preview_job(request: Request, lab: TheLab, _: Submitter, form: OwnForm) -> Response:
    return _page(request, lab, _draft(form))


@router.post("/request.json")
def download_request(request: Request, lab: TheLab, _: Submitter, form: OwnForm) -> Response:
    try:
        body = body_of(_built(lab, _draft(form)).request)
    except Mistakes:
        return _page(request, lab, _draft(form), 422)
    disposition = {"Content-Disposition": 'attachment; filename="request.json"'}
    return Response(body, headers=disposition, media_type="application/json")


def _draft(form: Fields) -> Draft:
    places = range(1, MOST_FILES)
    more = [(form.get(field("file", n), ""), form.get(field("source", n), "")) for n in places]
    lists = {"dtypes": form.getlist("dtypes"), "modes": form.getlist("modes"), "more": more}
    return Draft.model_validate({**form, **lists})


def _built(lab: Lab, draft: Draft) -> Built:
    earlier = None
    if draft.kernel == "earlier":
        with suppress(NoSuchJob):
            if not lab.jobs.summary(draft.job).pruned:
                earlier = lab.jobs.request_of(draft.job)
    return build(draft, earlier)


def _page(
    request: Request,
    lab: Lab,
    draft: Draft,
    status: int = 200,
    quiet: bool = False,
    refusal: str = "",
) -> Response:
    causes, shown, unsent = {"form": refusal} if refusal else {}, None, []
    try:
        built = _built(lab, draft)
        shown, unsent = commands(built.request, lab_url(request)), [*built.unsent]
    except Mistakes as mistakes:
        causes = {} if quiet else mistakes.causes
    earlier = [kernel.latest for kernel in lineages.kernels(lab.database, KERNELS)]
    if draft.job not in {job.id for job in earlier}:
        with suppress(NoSuchJob):
            earlier.insert(0, lab.jobs.summary(draft.job))
    cards = {slot.environment.card for worker in lab.workers.online() for slot in worker.slots}
    return render(
        request,
        "new_job.html",
        status,
        draft=draft,
        causes=causes,
        commands=shown,
        unsent=unsent,
        earlier=[job for job in earlier if not job.pruned],
        ops=BUILTIN_OPS,
        modes=MODES,
        dtypes=SHORT_DTYPE,
        cards=sorted(cards),
    )
