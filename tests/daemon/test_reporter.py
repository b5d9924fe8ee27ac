from types import SimpleNamespace

from kvet_schemas.jobs import Check
from kvet_schemas.requests import JobRequest
from kvet_schemas.workers import Ending, Lease
from kvet_workers.daemon.lab_client import Unreachable
from kvet_workers.daemon.reporter import Reporter
from tests.service.acting import check

LEASE = Lease(job_id="a", fence=1, seconds=60, owner="someone", request=JobRequest())


def test_checks_outlast_an_outage_and_the_ending_comes_last():
    sent, outages = [], [Unreachable("down")]

    def report(_, body):
        if outages:
            raise outages.pop()
        sent.append(body)

    reporter = Reporter(SimpleNamespace(report=report), LEASE)
    for _ in range(70):
        reporter.add(Check(**check()), None)
    reporter.finish([], Ending())

    assert sum(len(body.checks) for body in sent) == 70
    assert [body.ending is not None for body in sent] == [False] * (len(sent) - 1) + [True]


def test_a_job_that_its_worker_drops_is_not_reported_as_ended():
    sent = []
    reporter = Reporter(SimpleNamespace(report=lambda _, body: sent.append(body)), LEASE)

    reporter.revoked.set()
    reporter.finish([], Ending(out_of_time=True))

    assert not [body for body in sent if body.ending]


def test_a_report_says_what_is_being_compiled():
    sent = []
    reporter = Reporter(SimpleNamespace(report=lambda _, body: sent.append(body)), LEASE)

    reporter.compiling = lambda: ["`b` with num_warps=4", *["`a` with num_warps=8"] * 2]
    reporter.finish([], Ending())

    assert sent[-1].waits_for == "compiling `a` with num_warps=8, and 1 more"
