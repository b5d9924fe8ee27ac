"""Words each turn of a review, as writes to its check run and its comment."""

import re
from collections.abc import Sequence
from typing import Literal
from urllib.parse import urlencode

from kvet_schemas.project import FILE_NAME
from kvet_schemas.reports import markdown
from kvet_schemas.reports.results import Result, clipped, printable
from kvet_service.github.events import APPROVE
from kvet_service.github.reviews import Change, Review
from kvet_service.github.settings import BotSettings
from kvet_service.github.writes import (
    Annotation,
    Button,
    CheckRun,
    CheckWrite,
    CommentWrite,
    Conclusion,
    Output,
    Write,
)

ANNOTATIONS_AT_ONCE = 50
MOST_REMARKS = 8
_BUTTON = Button(
    label="Approve and run", description="Run this commit's code in the lab", identifier=APPROVE
)


class Reporter:
    def __init__(self, settings: BotSettings) -> None:
        self._settings = settings

    def queued(self, review: Review) -> Change:
        return self._underway(review, "queued", "Queued", "Looking for kernels that changed.")

    def running(self, review: Review, results: Sequence[Result]) -> Change:
        text, ended = _text(review, results), [result.job.ended for result in results]
        if all(result.job.status == "queued" for result in results):
            return self._underway(review, "queued", "Queued", text)
        title = "Looking whether the base has these findings too" if all(ended) else "Running"
        return self._underway(review, "in_progress", title, text, only_edit=not any(ended))

    def judged(
        self, review: Review, conclusion: Conclusion, title: str, results: Sequence[Result]
    ) -> Change:
        notes = [
            _annotation(note.path or FILE_NAME, note.line, note.level, note.title, note.message)
            for result in results
            for note in result.annotations()
        ]
        notes += map(_at_mistake, review.mistakes[:MOST_REMARKS])
        return self._ended(review, conclusion, title, _text(review, results), notes)

    def unchanged(self, review: Review) -> Change:
        text = _text(review, []) or f"Nothing that `{FILE_NAME}` lists differs from the base."
        return self._ended(review, "success", "No kernel changed", text, only_edit=True)

    def needs_approval(self, review: Review) -> Change:
        text = (
            "This commit comes from a fork, and nothing of it has run. Someone with write access "
            f"can approve it: with the check's button **{_BUTTON.label}**, with an approving "
            f"review, or with this comment.\n\n{markdown.block(f'/kvet run {review.commit}')}"
        )
        return self._ended(review, "action_required", "Waiting for approval", text)

    def mistaken(self, review: Review, mistake: str) -> Change:
        note = _at_mistake(mistake)
        return self._ended(review, "failure", note.title, markdown.block(mistake), [note])

    def given_up(self, review: Review, cause: str) -> Change:
        title = "Error: the bot could not check this commit"
        return self._ended(review, "failure", title, markdown.block(cause))

    def cancelled(self, review: Review, why: str) -> Change:
        return self._ended(review, "cancelled", "Cancelled", why, only_edit=True)

    def _underway(
        self,
        review: Review,
        status: Literal["queued", "in_progress"],
        title: str,
        text: str,
        only_edit: bool = True,
    ) -> Change:
        check_run = CheckRun(status=status, output=Output(title=title, summary=text))
        writes = [self._check(review, check_run), *_comment(review, title, text, only_edit)]
        return Change([review], writes)

    def _ended(
        self,
        review: Review,
        conclusion: Conclusion,
        title: str,
        text: str,
        annotations: Sequence[Annotation] = (),
        only_edit: bool = False,
    ) -> Change:
        """The conclusion goes with the last annotations, so a check that has ended is whole."""
        review.stage, review.conclusion = "ended", conclusion
        writes: list[Write] = []
        for start in range(0, max(len(annotations), 1), ANNOTATIONS_AT_ONCE):
            batch = list(annotations[start : start + ANNOTATIONS_AT_ONCE])
            output = Output(title=title, summary=text, annotations=batch)
            check_run = CheckRun(status="in_progress", output=output)
            if start + len(batch) == len(annotations):
                check_run.status, check_run.conclusion = "completed", conclusion
                check_run.actions = [_BUTTON] if conclusion == "action_required" else []
            writes.append(self._check(review, check_run, start))
        return Change([review], [*writes, *_comment(review, title, text, only_edit)])

    def _check(self, review: Review, check_run: CheckRun, annotations_before: int = 0) -> Write:
        shown = {"repository": review.repository, "pull_request": review.pull or ""}
        page = (
            f"/jobs/{review.runs[0].job_id}"
            if len(review.runs) == 1
            else f"/jobs?{urlencode(shown)}"
        )
        check_run.details_url = self._settings.page(page)
        return CheckWrite(
            repository=review.repository,
            installation=review.installation,
            subject=review.subject,
            review=review.id,
            commit=review.commit,
            check_run=check_run,
            annotations_before=annotations_before,
        )


def _text(review: Review, results: Sequence[Result]) -> str:
    remarks = review.remarks[:MOST_REMARKS]
    if len(review.remarks) > MOST_REMARKS:
        remarks.append(f"And {len(review.remarks) - MOST_REMARKS} more such remarks.")
    if any(result.excused and result.on_base for result in results):
        remarks.append("In this repository, findings that the base has too do not fail the check.")
    start = "".join(f"{remark}\n\n" for remark in remarks)
    room = markdown.MOST_BYTES - len(start.encode())
    return (start + markdown.render(results, room, review.mistakes)).strip()


def _comment(review: Review, title: str, text: str, only_edit: bool) -> list[Write]:
    if review.pull is None:
        return []
    against = f", against `{review.base[:12]}`" if review.base else ""
    write = CommentWrite(
        repository=review.repository,
        installation=review.installation,
        pull=review.pull,
        topic="report",
        text=f"## kernelvet: {title}\n\nFor commit `{review.commit[:12]}`{against}.\n\n{text}",
        only_edit=only_edit,
    )
    return [write]


def _at_mistake(mistake: str) -> Annotation:
    found = re.search(r"\(at line (\d+), column \d+\)$", mistake)
    line = int(found[1]) if found else 1
    return _annotation(FILE_NAME, line, "error", f"{FILE_NAME} has a mistake", mistake)


def _annotation(path: str, line: int, level: str, title: str, message: str) -> Annotation:
    """GitHub shows these as plain text."""
    return Annotation(
        path=path,
        start_line=line,
        end_line=line,
        annotation_level="failure" if level == "error" else "warning",
        title=clipped(title, 255),
        message=clipped(printable(message), markdown.BLOCK_BYTES),
    )
