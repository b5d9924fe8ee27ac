"""What runs for a pull request, and how it is judged."""

import time

import pytest

from kvet.project import CheckOptions, request_for
from kvet_service.github.judging import also_on_base
from kvet_service.store.pruning import prune
from tests.github.git_repository import Link
from tests.github.made_up import finding, job, timing
from tests.github.scene import FAULTY, RIGHT, TOML
from tests.service.acting import beat, check

OTHER = TOML.replace("norm", "other").replace("k.py", "other.py")
ONLY_NEW = '[github]\nfail_on = "new"\n'
WAIVED = TOML + 'waivers = [{kind = "out_of_bounds", reason = "Trust me."}]\n'


def test_only_kernels_that_changed_run_on_a_gpu_beside_their_base(scene):
    scene.land({"kvet.toml": TOML + OTHER + 'watch = ["pins/*"]', "other.py": "def f(x, w): 1"})
    scene.push({"README.md": "words"})
    assert (scene.work(), scene.conclusions, scene.said) == ([], ["success"], [])

    scene.land({"part.py": "later = 1"})
    head = scene.push({"part.py": "changed = 1"})
    timed = check() | {"timings": [timing("candidate", 15), timing("baseline", 20)]}
    [request] = scene.work(checks=[timed])

    origin = {"kernel": "norm", "repository": "acme/ops", "commit": head, "pull_request": 1}
    assert (request["origin"], request["device"], request["untrusted"]) == (origin, "cuda", False)
    assert request["baseline"]["files"] == {"k.py": RIGHT, "part.py": ""}
    assert scene.jobs[0]["owner"] == "github:acme/ops"
    assert scene.check["details_url"] == f"https://lab.test/jobs/{scene.jobs[0]['id']}"
    assert "| 15.0 µs | 20.0 µs | -25.0% |" in scene.comment
    assert "it was guessed: `norm: rmsnorm`" in scene.comment

    scene.push({"part.py": "", "pins/torch": "3"})
    assert [request["origin"]["kernel"] for request in scene.work()] == ["other"]


def test_a_file_that_lists_no_kernels_turns_nothing_green(scene):
    scene.land({"kvet.toml": ONLY_NEW})
    scene.push({"k.py": FAULTY})

    assert (scene.work(), scene.conclusions) == ([], ["failure"])
    assert "kvet.toml lists no kernels" in scene.comment


def test_a_check_that_waits_says_why(scene):
    beat(scene.http, "no-gpu")
    scene.push({"k.py": FAULTY})

    scene.settle()

    assert scene.check["status"] == "queued"
    assert "no worker with the device cuda" in scene.check["output"]["summary"]


def test_the_bot_sends_what_kvet_check_sends(scene, tmp_path):
    toml = TOML.replace("k.py", "src/pkg/k.py") + 'files = ["csrc/**"]\ndevice = "cuda"\n'
    files = {"src/pkg/__init__.py": "", "src/pkg/k.py": "from . import near\nimport far\nf = 'a.h'"}
    files |= {
        "src/pkg/near.py": "a = 1\r\n",
        "src/pkg/a.h": "",
        "csrc/deep/b.cu": "",
        "ref.py": "r",
    }
    files |= {"src/far.py": Link("../lib/real.py"), "lib/real.py": "far", "csrc/loop": Link("loop")}
    head = scene.push(files | {"kvet.toml": toml + 'reference = "ref.py:r"', "k.py": None})
    (tmp_path / "clone").mkdir()
    scene.github.git.git("--work-tree", tmp_path / "clone", "checkout", head, "--", ".")

    sent = scene.work()[0]

    local = request_for(CheckOptions(config=tmp_path / "clone/kvet.toml")).model_dump(mode="json")
    assert len(sent["candidate"]["files"]) == 7
    assert sent | {"origin": None, "baseline": None} == local | {"origin": None}


def test_a_kernel_is_found_past_the_end_of_every_list_of_files(scene):
    scene.land({"kvet.toml": TOML.replace("k.py", "z/k.py"), "z/k.py": RIGHT})
    scene.push({f"data/{n}.txt": "" for n in range(3100)} | {"z/k.py": FAULTY})

    scene.work()

    assert [(a["path"], a["start_line"]) for a in scene.check["annotations"]] == [("z/k.py", 3)]


@pytest.mark.parametrize(
    ("toml", "words", "line"),
    [
        (TOML + "suite = deep\n", "not valid TOML", 6),
        (TOML + 'sute = "deep"', "did you mean 'suite'", 1),
        (TOML.replace("k.py", "gone.py"), "kernels.norm: there is no file gone.py", 1),
    ],
)
def test_a_broken_kvet_toml_fails_and_names_the_mistake(scene, toml, words, line):
    scene.push({"kvet.toml": toml})

    assert (scene.work(), scene.conclusions) == ([], ["failure"])
    assert words in scene.check["output"]["summary"] and words in scene.comment
    assert [(a["path"], a["start_line"]) for a in scene.check["annotations"]] == [
        ("kvet.toml", line)
    ]


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (
            '[ops.o]\ninputs = {x = "M"}\nreference = "k.py:f"\nindependent = ["Q"]',
            "ops.o: unknown",
        ),
        (OTHER + 'op = "nope"', "kernels.other: unknown op 'nope'"),
        (OTHER, "kernels.other: there is no file other.py"),
    ],
)
def test_one_bad_entry_fails_the_check_but_the_other_kernels_run(scene, broken, words):
    scene.push({"kvet.toml": TOML + 'op = "rmsnorm"\n' + broken, "part.py": "changed = 1"})

    assert [request["origin"]["kernel"] for request in scene.work()] == ["norm"]

    assert scene.conclusions == ["failure"]
    assert words in scene.comment and "**pass**" in scene.comment
    assert [note["path"] for note in scene.check["annotations"]] == ["kvet.toml"]


def test_a_bad_entry_on_the_base_does_not_lift_its_other_settings(scene):
    scene.land({"kvet.toml": TOML + OTHER + 'op = "nope"'})
    scene.push({"kvet.toml": WAIVED, "k.py": FAULTY})

    scene.work()

    assert "by the base's settings | **fail**" in scene.comment


def test_a_pull_request_can_mend_the_base_s_kvet_toml(scene):
    scene.land({"kvet.toml": "["})
    scene.push({"kvet.toml": TOML})

    assert (len(scene.work()), scene.conclusions) == (1, ["success"])


@pytest.mark.parametrize(
    ("report", "title"),
    [({"ending": {"error": "the card fell out"}}, "Error"), ({"checks": []}, "Incomplete")],
)
def test_what_did_not_run_never_satisfies_a_required_check(scene, report, title):
    scene.push({"part.py": "changed = 1"})

    scene.work(**report)

    assert scene.conclusions == ["failure"]
    assert scene.check["output"]["title"].startswith(title)


@pytest.mark.parametrize(
    ("on_base", "on_head", "conclusion"),
    [("", "", "failure"), (ONLY_NEW, ONLY_NEW, "success"), ("", ONLY_NEW, "failure")],
)
def test_an_old_finding_is_marked_and_passes_if_the_base_says_so(
    scene, on_base, on_head, conclusion
):
    scene.land({"k.py": FAULTY, "kvet.toml": TOML + on_base})
    scene.push({"k.py": "# every line moves\n" + FAULTY, "kvet.toml": TOML + on_head})

    scene.work()

    assert scene.conclusions == [conclusion]
    assert "out_of_bounds (the base has it too)" in scene.comment


def test_a_finding_that_shows_on_a_further_case_is_new():
    narrow, wide = (job([finding(cases=cases)]) for cases in (["1x1"], ["1x1", "8x256"]))

    assert (also_on_base(narrow, wide), also_on_base(wide, narrow)) == ([0], [])


def test_an_old_finding_excuses_neither_a_new_one_nor_checks_that_did_not_run(scene):
    scene.land({"k.py": FAULTY, "kvet.toml": TOML + ONLY_NEW})
    scene.push({"k.py": FAULTY + "fault = 2\n"})
    scene.work()
    levels = [(a["start_line"], a["annotation_level"]) for a in scene.check["annotations"]]

    scene.push({"k.py": FAULTY + "# harmless\n"})
    scene.work(planned_checks=9)

    assert levels == [(3, "warning"), (4, "failure")]
    assert scene.conclusions == ["failure", "failure"]


@pytest.mark.parametrize(
    "files",
    [
        {"k.py": FAULTY, "kvet.toml": WAIVED},
        {"k.py": FAULTY, "kvet.toml": ""},
        {"k.py": FAULTY, "kvet.toml": None},
        {"k.py": FAULTY, "kvet.toml": TOML.replace("k.py", "decoy.py"), "decoy.py": RIGHT},
        {"k.py": None, "new.py": FAULTY, "kvet.toml": WAIVED.replace("k.py", "new.py")},
        {"new.py": FAULTY, "kvet.toml": WAIVED.replace("k.py", "new.py")},
    ],
    ids=["waived", "unlisted", "deleted", "decoy", "moved", "copied"],
)
def test_weaker_settings_are_judged_by_the_base_s_too(scene, files):
    scene.push(files)

    scene.work()

    assert scene.conclusions == ["failure"]
    assert "by the base's settings | **fail**" in scene.comment


OWN_OP = TOML + '[ops.norm]\ninputs = "draws.py:inputs"\nreference = "truth.py:reference"\n'
OP_FILES = {"draws.py": "import sizes\ndef inputs(): ...", "truth.py": "def reference(): ..."}
EASY = {"easy.py": "def inputs(): ...\ndef reference(): ..."}


def test_a_change_to_what_an_input_function_imports_runs_its_kernel(scene):
    scene.land({"kvet.toml": OWN_OP, "sizes.py": ""} | OP_FILES)
    scene.push({"sizes.py": "WIDEST = 8"})

    [request] = scene.work()

    assert request["candidate"]["files"]["sizes.py"] == "WIDEST = 8"


@pytest.mark.parametrize(
    ("gone", "files"),
    [
        ({}, ("draws.py", "truth.py")),
        ({"truth.py": None}, ("draws.py", "easy.py")),
        ({"draws.py": "def renamed(): ..."}, ("easy.py", "truth.py")),
        ({"draws.py": None, "truth.py": None}, ("easy.py", "easy.py")),
    ],
)
def test_the_head_swaps_only_that_function_of_the_base_s_op_which_is_gone(scene, gone, files):
    scene.land({"kvet.toml": OWN_OP + "[kernels.norm.sizes]\nn = 9"} | OP_FILES)
    swapped = OWN_OP.replace("draws.py", "easy.py").replace("truth.py", "easy.py")
    scene.push({"kvet.toml": swapped, "part.py": "changed = 1"} | EASY | gone)

    [ruled] = [request for request in scene.work() if request.get("sizes")]

    entries = ruled["op"]["inputs"], ruled["reference"]
    assert tuple(entry.partition(":")[0] for entry in entries) == files


def test_bad_input_fails_the_check_without_blaming_the_kernel(scene):
    scene.push({"part.py": "changed = 1"})

    scene.work(checks=[], ending={"bad_input": "the reference hangs (at truth.py:2: wait())"})

    assert (scene.conclusions, scene.check["output"]["title"][:9]) == (["failure"], "Bad input")
    assert "bad input: the reference hangs (at truth.py:2" in scene.comment


def test_the_base_s_captured_tensors_run_even_if_the_head_drops_them(scene):
    header = '{"x": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}}'
    capture = chr(len(header)) + "\0" * 7 + header + "\0" * 8
    pinned = TOML + 'pinned = [{capture = "seen.safetensors"}]'
    scene.land({"kvet.toml": pinned, "seen.safetensors": capture})
    scene.push({"kvet.toml": TOML, "seen.safetensors": None, "k.py": FAULTY})

    sent = [(list(r["captures"]), r["candidate"]["files"]["k.py"]) for r in scene.work()]

    assert sorted(sent) == [(c, k) for c in ([], ["seen.safetensors"]) for k in (RIGHT, FAULTY)]
    assert prune(scene.labs[0].database, time.time()) == 4
    jobs = [scene.labs[0].jobs.get(listed["id"]) for listed in scene.jobs]
    assert [pruned.request.captures for pruned in jobs] == [{}] * 4


def test_a_branch_from_before_the_settings_is_judged_by_them(scene):
    scene.land({"kvet.toml": None})
    scene.push({"k.py": FAULTY})
    scene.land({"kvet.toml": TOML})

    scene.work()

    assert scene.conclusions == ["failure"]


@pytest.mark.parametrize(
    ("files", "jobs", "words"),
    [
        ({"k.py": "def g(x, w): ...", "kvet.toml": TOML.replace(":f", ":g")}, 1, "**pass**"),
        ({"kvet.toml": WAIVED}, 1, "**pass**"),
        ({"k.py": None, "kvet.toml": ""}, 0, "`norm` is gone"),
    ],
    ids=["renamed", "settings alone", "removed"],
)
def test_the_base_s_settings_do_not_stand_in_the_way_of_a_fair_change(scene, files, jobs, words):
    scene.push(files)

    assert (len(scene.work()), scene.conclusions) == (jobs, ["success"])
    assert words in scene.check["output"]["summary"]


def test_a_merge_queue_checks_all_that_it_would_merge(scene):
    git = scene.github.git
    first = git.commit("refs/heads/queue/1", git.sha("main"), {"k.py": FAULTY})
    group = {"head_sha": git.commit("refs/heads/queue/2", first, {"README.md": "words"})}
    group |= {"base_sha": first, "base_ref": "refs/heads/main"}
    scene.tell("merge_group", "checks_requested", merge_group=group)
    assert all(request["untrusted"] for request in scene.work())
    assert (scene.conclusions, scene.check["head_sha"]) == (["failure"], group["head_sha"])

    scene.press(scene.check)
    scene.settle()
    scene.tell("merge_group", "destroyed", merge_group=group)
    for action in ("destroyed", "checks_requested"):
        scene.tell("merge_group", action, merge_group=group | {"head_sha": first})

    assert (scene.work(), scene.conclusions, scene.said) == ([], ["failure", "cancelled"], [])
