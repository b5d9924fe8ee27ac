"""Approvals, the re-run button and `/kvet run`."""

import pytest

from kvet_service.github import commands
from tests.github.made_up import HOSTILE
from tests.github.scene import FAULTY, FILES
from tests.github.test_formats import parsed
from tests.service.acting import CASE

PASSED = {"mode": "bounds", "case": CASE | {"id": "3x5 fp32"}, "outcome": "passed"}


def approve(scene, way, check, who="writer"):
    commit = check["head_sha"]
    if way == "button":
        scene.press(check, who)
    elif way == "comment":
        scene.say(f"/kvet run {commit}", who)
    else:
        review = {"state": "approved", "commit_id": commit}
        scene.tell(
            "pull_request_review", "submitted", who, review=review, pull_request={"number": 1}
        )


@pytest.mark.parametrize("way", ["button", "comment", "review"])
def test_a_fork_runs_only_once_a_writer_approves_that_very_commit(scene, way):
    scene.push({"part.py": "harmless = 1"}, fork=True)
    scene.settle()
    seen = scene.check
    for who in ("reader", "stranger"):
        approve(scene, way, seen, who)
    assert (scene.work(), scene.conclusions) == ([], ["action_required"])

    head = scene.push({"k.py": FAULTY}, hold=True)
    approve(scene, way, seen)
    scene.settle()
    scene.deliver(scene.held[0])
    assert (scene.work(), scene.conclusions) == ([], ["action_required"] * 2)
    assert any(f"/kvet run {head}" in text for text in scene.said)

    approve(scene, way, scene.check)
    requests = scene.work()
    assert requests[0]["origin"]["commit"] == head
    assert all(request["untrusted"] for request in requests)

    scene.press(scene.check)
    scene.work()
    scene.push({"part.py": "more = 1"})
    assert (scene.work(), scene.conclusions[2:]) == ([], ["failure", "failure", "action_required"])


def test_a_fork_s_own_files_are_not_even_read_and_need_no_approval_if_no_kernel_s(scene):
    scene.push({"README.md": "words"}, fork=True)
    scene.settle()
    fetched = scene.github.requests.count("blob")
    scene.push({"kvet.toml": "[", "k.py": FAULTY})
    scene.settle()
    assert scene.github.requests.count("blob") == fetched

    scene.push({**FILES, "part.py": None})

    assert (scene.work(), scene.conclusions) == ([], ["success", *["action_required"] * 2])


def test_nothing_short_of_the_whole_hash_approves(scene):
    head = scene.push({"k.py": FAULTY}, fork=True)
    scene.say("/kvet run")
    scene.say(f"/kvet run {head[:12]} quick")
    scene.settle()
    scene.tell("check_suite", "rerequested", check_suite={"head_sha": head})

    assert scene.work() == []
    assert any(f"/kvet run {head} --suite quick" in text for text in scene.said)
    assert scene.check["conclusion"] == "action_required"


def test_a_deleted_fork_is_still_a_fork_and_its_commit_can_be_read(scene):
    scene.push({"k.py": FAULTY}, fork=True, hold=True)
    scene.github.pulls[1]["head"]["repo"] = None
    scene.change("reopened")
    assert scene.work() == []

    scene.press(scene.check)

    assert scene.work()[0]["untrusted"]
    assert scene.conclusions == ["action_required", "failure"]


def test_the_re_run_button_runs_the_head_again_but_no_older_commit(scene):
    scene.push({"part.py": "a = 1"})
    scene.work(ending={"error": "the card fell out"})
    older = scene.check
    scene.press(older)
    assert (len(scene.work()), scene.conclusions) == (1, ["failure", "success"])

    scene.push({"k.py": FAULTY})
    scene.work()
    scene.press(older)

    assert (scene.work(), scene.conclusions[2:]) == ([], ["failure"])
    assert "1 kernel failed" in scene.comment


def test_options_add_a_job_and_cannot_hide_the_usual_one(scene):
    scene.push({"k.py": FAULTY})
    scene.work()

    scene.say("/kvet run --mode bounds --shape 3x5\nThanks!")
    [asked] = scene.work(findings=[], checks=[PASSED])

    assert (asked["modes"], asked["shapes"]) == (["bounds"], [[3, 5]])
    assert scene.conclusions == ["failure", "failure"]
    assert "as asked | **pass**" in scene.comment
    assert "kvet check norm --mode bounds --shape 3x5" in scene.comment


def test_a_command_runs_every_kernel_if_none_changed(scene):
    scene.push({"README.md": "words"})
    scene.say("/kvet run", "reader")
    assert scene.work() == []

    scene.say("/kvet run")

    assert len(scene.work()) == 1
    assert "1 kernel passed" in scene.comment


def test_a_mistaken_command_gets_a_reply_in_which_it_stays_text(scene):
    scene.push({"README.md": "words"})
    scene.say("/kvet run --mode memchek")
    scene.say(f"/kvet {HOSTILE}")

    assert scene.work() == []
    assert "did you mean 'memcheck'" in scene.said[0]
    assert [t.type for t in parsed(scene.said[1]) if "@octocat" in t.content] == ["fence"]


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("/kvet run", ""),
        ("/KVET Run deep", "--suite deep"),
        ("/kvet run suite=quick modes=eager,export", "--suite quick --mode eager --mode export"),
        ("/kvet run --shapes 8x256,2x4 sanitizer", "--mode sanitizer --shape 8x256 --shape 2x4"),
        ("/kvet run --shape 1048576 `8,16`", "--shape 1048576 --shape 8x16"),
    ],
)
def test_a_command_is_read_as_people_type_it(line, flags):
    commit, options = commands.parse(line)

    assert (commit, " ".join(options.flags())) == (None, flags)


@pytest.mark.parametrize(
    ("line", "words"),
    [("/kvet", "Valid: run"), ("/kvet run --suite", "needs a value"), ("/kvet run depp", "'deep'")],
)
def test_a_mistake_in_a_command_is_named(line, words):
    with pytest.raises(ValueError, match=words):
        commands.parse(line)
