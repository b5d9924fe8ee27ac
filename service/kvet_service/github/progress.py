"""Takes a review from its plan to its conclusion, a step at a time."""

import math
import shlex

from kvet_schemas.jobs import Job
from kvet_schemas.reports.results import Result
from kvet_schemas.trees import SourceError
from kvet_service.github import judging, planning
from kvet_service.github.commands import Options
from kvet_service.github.reporting import Reporter
from kvet_service.github.repository import Repository
from kvet_service.github.review_jobs import ReviewJobs
from kvet_service.github.reviews import Change, Review, Run
from kvet_service.github.settings import BotSettings
from kvet_service.github.snapshots import Blobs, NeedsApproval, Snapshot, TooMuch, Unapproved


class Progress:
    def __init__(self, settings: BotSettings, jobs: ReviewJobs, reporter: Reporter) -> None:
        self._settings, self._jobs, self._reporter = settings, jobs, reporter
        self._blobs = Blobs()

    def advance(self, review: Review, repository: Repository) -> Change | None:
        """None while there is nothing new."""
        return (
            self._begin(review, repository) if review.stage == "planning" else self._watch(review)
        )

    def _begin(self, review: Review, repository: Repository) -> Change:
        try:
            plan = self._plan(review, repository)
        except NeedsApproval:
            return self._reporter.needs_approval(review)
        except SourceError as mistake:
            return self._reporter.mistaken(review, str(mistake))
        except TooMuch as excess:
            return self._reporter.given_up(review, str(excess))
        review.remarks, review.only_new = plan.remarks, plan.only_new
        review.mistakes = plan.mistakes
        if plan.mistakes and not plan.runs:
            return self._reporter.mistaken(review, "\n".join(plan.mistakes))
        if not plan.runs:
            return self._reporter.unchanged(review)
        if review.unapproved:
            return self._reporter.needs_approval(review)
        review.runs = [
            Run(
                job_id=self._jobs.submit(review, run.request, run.extra, review.commit),
                command=run.command,
                remark=run.remark,
                extra=run.extra,
            )
            for run in plan.runs
        ]
        review.stage = "running"
        return Change([review])

    def _plan(self, review: Review, repository: Repository) -> planning.Plan:
        tip = repository.tip(review.branch)
        review.base = repository.merge_base(tip, review.commit)
        base = Snapshot(repository, review.base, self._blobs)
        commits = planning.Commits(
            Unapproved(repository, review.commit, self._blobs, base)
            if review.unapproved
            else Snapshot(repository, review.commit, self._blobs),
            base,
            base if tip == review.base else Snapshot(repository, tip, self._blobs),
        )
        plan = planning.plan(commits, review.options or Options())
        if review.options and not plan.runs:  # someone asked, and means something to run
            return planning.plan(commits, review.options, everything=True)
        return plan

    def _watch(self, review: Review) -> Change | None:
        if self._statuses(review) == review.statuses:
            return None
        jobs = [self._jobs.get(run.job_id) for run in review.runs]
        for run, job in zip(review.runs, jobs, strict=True):
            if job.status == "finished" and not run.base_job_id and _may_be_old(job):
                run.base_job_id = self._jobs.submit_for_base(review, job, run.extra)
        bases = [self._jobs.get(r.base_job_id) if r.base_job_id else None for r in review.runs]
        results = [self._result(review, *row) for row in zip(review.runs, jobs, bases, strict=True)]
        every = [*jobs, *filter(None, bases)]
        if all(job.ended for job in every):
            conclusion, title = judging.conclude(results, review.mistakes)
            return self._reporter.judged(review, conclusion, title, results)
        review.statuses = [job.status for job in every]
        told, review.told = review.told, _milestone(jobs)
        if told == review.told:
            return Change([review])
        return self._reporter.running(review, results)

    def _statuses(self, review: Review) -> list[str]:
        ids = [*(run.job_id for run in review.runs), *(run.base_job_id for run in review.runs)]
        return [self._jobs.summary(job_id).status for job_id in ids if job_id]

    def _result(self, review: Review, run: Run, job: Job, base: Job | None) -> Result:
        lines = [f"git fetch origin {review.commit} && git checkout FETCH_HEAD"]
        lines.append(run.command or f"kvet repro {job.id}")
        if any(finding.kind == "regression" for finding in job.findings):
            lines.append(
                shlex.join(["kvet", "compare", f"{review.base}", f"--kernel={job.origin.kernel}"])
            )
        return Result(
            job,
            url=self._settings.page(f"/jobs/{job.id}"),
            command="\n".join(lines),
            remark=run.remark,
            on_base=judging.also_on_base(job, base) if base and base.ended else (),
            excused=review.only_new and judging.may_excuse(job),
        )


def _milestone(jobs: list[Job]) -> int:
    """GitHub hears of the start and of each quarter, however many jobs there are."""
    started = any(job.status != "queued" for job in jobs)
    return started + math.ceil(4 * sum(job.ended for job in jobs) / len(jobs))


def _may_be_old(job: Job) -> bool:
    return any(finding.kind != "regression" for finding in job.findings)
