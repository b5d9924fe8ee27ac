import time

from kvet_schemas.cases import Case, complete
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import RunCheck
from kvet_workers.engine import rehearsals
from kvet_workers.protocol import plain_case

OP = JobRequest().spec


def check(mode, width):
    case = plain_case(OP, complete(OP, Case(shape=[2, width], dtype="float32")))
    return RunCheck(mode, case, case)


class Endless:
    def rehearse(self, command, stop):
        self.asked = [(each.mode, each.case.shape[-1]) for each in command.checks]
        while not stop():
            time.sleep(0.001)


def test_each_case_is_rehearsed_once_the_widest_first_until_the_checks_end():
    candidate, idle = Endless(), Endless()
    checks = [check("eager", 8), check("bounds", 8), check("export", 9), check("bench", 64)]

    with rehearsals.meanwhile([(candidate, checks), (idle, [check("export", 8)])]):
        pass

    assert candidate.asked == [("bench", 64), ("bounds", 8)]
    assert not hasattr(idle, "asked")
