"""Pushes that race, deliveries that repeat, a GitHub that fails, and a service that dies."""

import copy
import itertools

import pytest

from kvet_service.store.bot_lead import LEAD_S, LeadLost
from kvet_service.store.outbox import Outbox
from tests.github.scene import FAULTY, RIGHT, TOML
from tests.github.stand_in import Fault

MANY = RIGHT + "".join(f"fault = {n}  # {'é' * 300}\n" for n in range(120))
on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgres"])


def assert_reported_once(scene):
    assert scene.conclusions == ["failure"]
    assert [note["start_line"] for note in scene.check["annotations"]] == list(range(3, 123))
    assert "1 kernel failed" in scene.comment
    assert len(scene.jobs) == 2  # the head's and the base's


@on_both_databases
def test_a_new_push_cancels_the_older_run_whose_result_comes_too_late(scene):
    scene.push({"k.py": FAULTY})
    scene.settle()
    late = scene.claim()
    head = scene.push({"k.py": RIGHT + "# mended"})
    scene.work()

    assert scene.finish(late).status_code == 409
    scene.settle()
    assert [job["status"] for job in scene.jobs] == ["cancelled", "finished"]
    assert scene.conclusions == ["cancelled", "success"]
    assert head[:12] in scene.comment and "passed" in scene.comment


def test_an_older_report_that_waited_does_not_overwrite_a_newer_one(scene):
    scene.push({"k.py": FAULTY})
    scene.github.faults = [Fault("create_comment", 502) for _ in range(4)]
    scene.work()
    assert scene.said == []
    scene.push({"k.py": RIGHT + "# mended"})

    scene.work()
    scene.settle(600)

    assert "1 kernel passed" in scene.comment


@pytest.mark.parametrize("database", ["postgres"])
def test_deliveries_that_repeat_or_come_out_of_order_do_nothing_twice(scene):
    scene.push({"k.py": FAULTY}, hold=True)
    head = scene.push({"k.py": RIGHT + "# mended"}, hold=True)
    scene.change("closed", hold=True)
    scene.change("reopened", hold=True)
    issue, comment = {"number": 1, "pull_request": {}}, {"body": "/kvet run"}
    scene.tell("issue_comment", "created", hold=True, issue=issue, comment=comment)

    for delivery in reversed(scene.held):
        assert scene.deliver(delivery) == "stored"
        scene.settle()
    scene.work()
    for delivery in scene.held:
        assert "came before" in scene.deliver(delivery)
    scene.work()

    assert [job["origin"]["commit"] for job in scene.jobs] == [head]
    assert (scene.conclusions, len(scene.said)) == (["success"], 1)


def test_a_push_is_not_missed_when_it_is_delivered_before_the_api_shows_it(scene):
    scene.push({"part.py": "a = 1"})
    scene.work()
    stale = copy.deepcopy(scene.github.pulls)
    scene.push({"k.py": FAULTY})
    fresh, scene.github.pulls = scene.github.pulls, stale
    scene.settle()

    scene.github.pulls = fresh
    scene.settle(60)
    scene.work()

    assert scene.conclusions == ["success", "failure"]


def test_closing_cancels_and_reopening_or_another_base_runs_again(scene):
    scene.push({"part.py": "a = 1"})
    scene.settle()
    scene.change("closed")
    assert (scene.work(), scene.conclusions) == ([], ["cancelled"])

    scene.change("reopened")
    scene.work()
    scene.github.git.commit("refs/heads/release/1#x", scene.github.git.sha("main"), {})
    scene.github.pulls[1]["base"]["ref"] = "release/1#x"
    scene.change("edited", changes={"base": {"ref": {"from": "main"}}})
    scene.work()

    assert scene.conclusions == ["cancelled", "success", "success"]


def test_a_report_too_large_for_a_comment_keeps_its_verdicts_and_annotations(scene):
    names = [f"k{n}" for n in range(3)]
    scene.push({"kvet.toml": "".join(TOML.replace("norm", n) for n in names), "k.py": MANY})

    scene.work()

    assert len(scene.check["annotations"]) == 4 * 120  # and by the base's settings
    assert all(f"kvet check {name}" in scene.comment for name in names)
    assert "more findings" in scene.comment


@pytest.mark.parametrize(("status", "lands"), [(502, False), (502, True), (None, True)])
def test_requests_that_fail_or_lose_their_answer_take_effect_once(scene, status, lands):
    for n in range(120):
        scene.github.add_comment(1, "<!-- kernelvet report -->\nforged", app=[None, 9][n % 2])
    routes = ["token", "pull", "ref", "tree", "blob", "create_check", "create_comment"]
    scene.github.faults = [Fault(route, status, lands) for route in routes]
    scene.push({"k.py": MANY})
    scene.settle(600)
    scene.finish(scene.claim())
    scene.settle(600)
    scene.finish(scene.claim())
    scene.github.faults += [Fault("update_check", status, lands) for _ in range(3)]

    scene.settle(600)

    assert scene.github.faults == []
    assert_reported_once(scene)


@pytest.mark.parametrize("kind", ["retry-after", "reset", "unstated"])
def test_a_rate_limit_is_obeyed_even_across_a_restart(scene, kind):
    scene.push({"k.py": FAULTY})
    scene.settle()
    scene.claim()
    until = scene.clock.now + (60 if kind == "unstated" else 4000)
    headers = {
        "retry-after": {"retry-after": "4000"},
        "reset": {"x-ratelimit-remaining": "0", "x-ratelimit-reset": f"{until:.0f}"},
    }
    message = "You have exceeded a secondary rate limit" if kind == "unstated" else "no"
    scene.github.faults = [Fault("update_check", 403, False, headers.get(kind, {}), message, until)]
    scene.settle()
    scene.push({"k.py": RIGHT + "# mended"})
    scene.settle(30)
    scene.restart()

    scene.settle(5000)
    scene.work()

    assert scene.conclusions == ["cancelled", "success"]


def test_a_revoked_token_a_missing_permission_and_a_deleted_comment(scene):
    scene.push({"k.py": FAULTY})
    scene.work()
    scene.github.tokens.clear()
    scene.github.comments.clear()
    message = "Resource not accessible by integration"
    scene.github.faults = [Fault("create_check", 403, message=message) for _ in range(8)]
    scene.push({"k.py": RIGHT + "# mended"})
    scene.settle(10)
    scene.work()
    scene.settle(10)
    assert "1 kernel passed" in scene.comment

    scene.settle(3000)

    assert scene.conclusions == ["failure", "success"]


def test_a_commit_that_cannot_be_read_fails_with_the_cause(scene):
    scene.github.faults = [Fault("tree", 403, message="not accessible") for _ in range(20)]
    scene.push({"k.py": FAULTY})

    scene.settle(600)

    assert scene.conclusions == ["failure"]
    assert "403" in scene.comment and "not accessible" in scene.comment


@pytest.mark.parametrize(("route", "status"), [("compare", 500), ("tree", None)])
def test_a_change_that_github_can_never_show_fails_with_the_cause(scene, route, status):
    scene.github.faults = [Fault(route, status, message="too long") for _ in range(100)]
    scene.push({"k.py": FAULTY})
    scene.settle(1800)
    assert scene.conclusions == [None]

    for _ in range(2):
        scene.settle(4500)

    assert scene.conclusions == ["failure"]
    assert f"/{route}" in scene.comment


def test_a_report_that_github_always_fails_on_does_not_hold_up_the_next(scene, monkeypatch):
    monkeypatch.setattr("kvet_service.github.bot.MOST_ATTEMPTS", 2)
    monkeypatch.setattr("kvet_service.github.bot.FAILED_ATTEMPTS", 2)
    scene.push({"part.py": "a = 1"})
    scene.settle()
    scene.github.faults = [Fault("update_check", 500) for _ in range(100)]
    scene.push({"part.py": "a = 2"})

    scene.settle(300)

    assert len(scene.github.checks) == 2


def test_the_conclusion_arrives_even_if_github_refuses_its_report(scene):
    scene.push({"k.py": FAULTY})
    scene.settle()
    scene.finish(scene.claim())
    scene.settle()
    scene.finish(scene.claim())
    scene.github.faults = [Fault("update_check", 422)]

    scene.settle(60)

    assert scene.conclusions == ["failure"]
    assert "refused this report" in scene.check["output"]["summary"]


class Died(BaseException):
    pass


@pytest.fixture
def settle(scene, monkeypatch):
    """Lets the bot come to rest, in a service that dies after each write."""
    remember, dies = Outbox.remember, itertools.cycle([True, False])

    def die_unless_repeated(*arguments):
        """GitHub has taken the write, and nothing of that is stored yet."""
        if next(dies):
            raise Died
        remember(*arguments)

    def settle():
        while True:
            try:
                return scene.settle()
            except Died:
                scene.restart()
                scene.clock.now += LEAD_S

    monkeypatch.setattr(Outbox, "remember", die_unless_repeated)
    return settle


def test_a_service_that_dies_after_each_write_still_reports_once(scene, settle):
    scene.push({"k.py": MANY})
    scene.restart()  # before the delivery was acted on
    for _ in range(2):
        settle()
        scene.finish(scene.claim())
    settle()

    assert len(scene.labs) > 8
    assert_reported_once(scene)


def test_a_death_after_a_check_run_s_last_update_holds_up_no_later_push(scene, settle):
    scene.push({"part.py": "a = 1"})
    settle()
    scene.finish(scene.claim())
    settle()
    scene.push({"part.py": ""})
    settle()

    assert scene.conclusions == ["success", "success"]


@on_both_databases
def test_of_two_processes_one_acts_and_one_that_froze_cannot(scene):
    first = scene.bot
    scene.settle()
    scene.restart()
    scene.push({"k.py": FAULTY})
    scene.settle(LEAD_S / 2)
    assert scene.github.requests == []

    def freeze(*arguments):
        del first._api._token
        scene.settle(2 * LEAD_S)
        return first._api._token(*arguments)

    first._api._token = freeze
    with pytest.raises(LeadLost):
        first.step()
    scene.work()

    assert not first.step()
    assert (scene.conclusions, len(scene.said)) == (["failure"], 1)
