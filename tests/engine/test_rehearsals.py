import threading
import time
from contextlib import closing

from kvet_schemas.cases import Case, complete
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import RunCheck
from kvet_workers.engine import rehearsals
from kvet_workers.protocol import plain_case

OP = JobRequest().spec


def check(mode, width):
    case = plain_case(OP, complete(OP, Case(shape=[2, width], dtype="float32")))
    return RunCheck(mode, case, case)


class Candidate:
    def __init__(self, answer=lambda stop: True):
        self.asked, self._answer = [], answer

    def rehearse(self, command, stop):
        if command.check:
            self.asked.append((command.check.mode, command.check.case.shape[-1]))
        return self._answer(stop)


def rehearsed(candidate, checks, is_to_come=lambda _: True):
    with closing(rehearsals.Rehearsals(candidate)) as ahead:
        ahead.queue(checks, is_to_come)
        ahead.wait()
    return candidate.asked


def test_the_first_checks_go_first_then_the_widest_and_bench_last(monkeypatch):
    monkeypatch.setattr(rehearsals, "FIRST", 1)
    checks = [check("bounds", 8), check("bench", 64), check("eager", 8), check("eager", 2**15)]

    asked = rehearsed(Candidate(), checks)

    assert asked == [("bounds", 8), ("eager", 2**15), ("eager", 8), ("bench", 64)]


def test_modes_that_share_binaries_and_checks_that_have_ended_are_left_out():
    checks = [check("eager", 8), check("export", 8), check("eager", 9), check("export", 10)]

    asked = rehearsed(Candidate(), checks, lambda each: each is not checks[2])

    assert asked == [("eager", 8), ("export", 10)]


def test_after_one_that_fails_there_are_no_more():
    asked = rehearsed(Candidate(lambda _: False), [check("eager", 8), check("eager", 9)])

    assert asked == [("eager", 8)]


def test_the_end_of_the_job_stops_a_rehearsal():
    begun = threading.Event()

    def endless(stop):
        begun.set()
        while not stop():
            time.sleep(0.001)

    with closing(rehearsals.Rehearsals(candidate := Candidate(endless))) as ahead:
        ahead.queue([check("eager", 8), check("eager", 9)], lambda _: True)
        begun.wait()

    assert candidate.asked == [("eager", 8)]
