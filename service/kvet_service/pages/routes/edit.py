from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from kvet_schemas.requests import JobRequest
from kvet_service import handling
from kvet_service.lab import Lab, TheLab
from kvet_service.pages import edits
from kvet_service.pages.draft_files import Mistakes, field
from kvet_service.pages.rendering import render
from kvet_service.pages.visitors import Fields, OwnForm, Submitter
from kvet_service.store import results
from kvet_service.store.jobs import Pruned, QueueFull

router = APIRouter(prefix="/jobs/{job_id}/edit")


class _Editing:
    def __init__(self, lab: Lab, job_id: str, form: Fields) -> None:
        self.found = found = results.results(lab.database, job_id)
        if found.job.pruned:
            raise Pruned(job_id)
        if not found.job.ended:  # its findings put the form's files in order
            raise HTTPException(409, f"job {job_id} has not ended; cancel it, or wait")
        self._sent = lab.jobs.request_of(job_id)
        if not (files := edits.offered(self._sent, found.findings)):
            raise HTTPException(404, f"job {job_id} has no file that can be edited here")
        self._texts = {
            name: form.get(field("source", number), text).replace("\r\n", "\n")
            for number, (name, text) in enumerate(files.items())
        }

    def request(self) -> JobRequest:
        return edits.edited(self._sent, self._texts)

    def page(self, request: Request, status: int = 200, **causes: str) -> Response:
        shown = {"job": self.found.job, "found": self.found, "texts": self._texts}
        return render(request, "edit.html", status, causes=causes, **shown)


@router.get("")
def edit_page(request: Request, lab: TheLab, _: Submitter, job_id: str) -> Response:
    return _Editing(lab, job_id, Fields()).page(request)


@router.post("")
def submit_edit(
    request: Request, lab: TheLab, visitor: Submitter, form: OwnForm, job_id: str
) -> Response:
    editing = _Editing(lab, job_id, form)
    try:
        job = lab.jobs.add(editing.request(), visitor.name)
    except Mistakes as mistakes:
        return editing.page(request, 422, **mistakes.causes)
    except QueueFull as error:
        return editing.page(request, 429, form=f"{error}; cancel some, or wait")
    handling.accepted(lab, job)
    return RedirectResponse(f"/jobs/{job.id}?against={job_id}", 303)


@router.post("/preview")
def preview_edit(
    request: Request, lab: TheLab, _: Submitter, form: OwnForm, job_id: str
) -> Response:
    editing = _Editing(lab, job_id, form)
    try:
        editing.request()
    except Mistakes as mistakes:
        return editing.page(request, 200, **mistakes.causes)
    return editing.page(request)
