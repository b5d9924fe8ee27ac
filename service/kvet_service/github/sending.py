"""Sends a write so that it takes effect once, even if an earlier try got no answer."""

from kvet_service.github.api import Refused, Unavailable
from kvet_service.github.repository import KnownCheckRun, Repository
from kvet_service.github.writes import CHECK_NAME, CheckWrite, CommentWrite, Output
from kvet_service.store.outbox import Outbox, Waiting

_REFUSED = "GitHub refused this report. The lab's log has the cause, and its jobs the findings."


def send(waiting: Waiting, repository: Repository, outbox: Outbox) -> None:
    write = waiting.write
    if isinstance(write, CommentWrite):
        return _comment(write, repository, outbox)
    try:
        return _check(write, waiting.attempts > 0, repository, outbox)
    except Refused as refusal:
        if refusal.status == 422:  # the conclusion must arrive, with the report or without
            write.check_run.output = Output(title=write.check_run.output.title, summary=_REFUSED)
            outbox.replace(waiting.number, write)
        raise


def _check(write: CheckWrite, tried: bool, repository: Repository, outbox: Outbox) -> None:
    key, body = f"check run of {write.review}", write.check_run.body()
    check_run = outbox.made(key)
    if check_run is None and tried:
        check_run = repository.find_check_run(write.commit, CHECK_NAME, write.review)
    if check_run is None:
        names = {"name": CHECK_NAME, "head_sha": write.commit, "external_id": write.review}
        check_run = repository.create_check_run(names | body)
    elif not (tried and _has_landed(write, repository.check_run(check_run))):
        repository.update_check_run(check_run, body)
    outbox.remember(key, check_run)


def _has_landed(write: CheckWrite, known: KnownCheckRun) -> bool:
    """Only where a repeat would do harm: annotations add up, and an ending is the last word."""
    annotated = known.output.annotations_count > write.annotations_before
    return known.status == "completed" or (annotated and bool(write.check_run.output.annotations))


def _comment(write: CommentWrite, repository: Repository, outbox: Outbox) -> None:
    text = write.marker + write.text
    if comment := outbox.made(write.line) or repository.find_comment(write.pull, write.marker):
        try:
            repository.update_comment(comment, text)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            outbox.remember(write.line, None)
            raise Unavailable("its comment was deleted") from None
    elif not write.only_edit:
        comment = repository.create_comment(write.pull, text)
    outbox.remember(write.line, comment)
