import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from kvet import origins
from kvet.project import CheckOptions, assemble_for
from kvet.reports import actions, junit
from kvet_schemas.reports import markdown
from kvet_schemas.reports.results import Result
from tests.github.made_up import HOSTILE, finding, job, timing
from tests.service.acting import CASE


def parsed(text):
    """Its blocks, and what is within their lines."""
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    return [token for block in blocks for token in (block, *(block.children or []))]


def everywhere(text):
    case = CASE | {"id": "".join(filter(str.isprintable, text))}
    place = {"file": text, "line": 1, "source": text}
    found = finding(message=text, hint=text, mode=text, location=place, case=case)
    check = {"mode": "bench", "case": case, "outcome": "passed", "notes": [f"not compared {text}"]}
    checks = [check | {"timings": [timing("candidate", 10)]}]
    return Result(job([found], kernel=text, reason=text, checks=checks), command=text)


def test_a_kernel_s_text_stays_text_in_markdown():
    tame, wild = (parsed(markdown.render([everywhere(text)])) for text in ("tame", HOSTILE))

    assert [token.type for token in wild] == [token.type for token in tame]
    assert [t.content for t in wild if t.type == "text"] == [
        t.content for t in tame if t.type == "text"
    ]


def test_markdown_compares_timings_but_never_the_interpreter_s():
    def table(*timings):
        check = {"mode": "bench", "case": CASE, "outcome": "passed", "timings": timings}
        return markdown.render([Result(job(checks=[check]))])

    assert "| 30.0 µs | 20.0 µs | +50.0% |" in table(
        timing("candidate", 30), timing("baseline", 20)
    )
    assert "+5.0% (within noise)" in table(timing("candidate", 21), timing("baseline", 20))
    assert "µs" not in table(timing("candidate", 30, "interpreter"))


@pytest.mark.parametrize(("jobs", "words"), [(3, "kvet check k2"), (400, "does not fit")])
def test_markdown_that_is_too_long_loses_whole_parts(jobs, words):
    long = job([finding(message="\N{SNOWMAN}" * 999)] * 60)
    results = [Result(long, command=f"kvet check k{n}") for n in range(jobs)]

    text = markdown.render(results)

    assert len(text.encode()) <= markdown.MOST_BYTES
    assert words in text
    assert text.count("```") % 2 == 0


def test_junit_counts_checks_and_never_passes_what_did_not_run():
    failed = Result(job([finding(message=HOSTILE + "\N{SNOWMAN}")]), "src")
    empty = Result(job(verdict="incomplete", reason="no check passed", checks=[]))

    suites = ElementTree.fromstring(junit.render([failed, empty, Result(job())]))

    assert [suites.get(count) for count in ("tests", "failures", "errors")] == ["5", "2", "1"]
    assert suites.find(".//testcase").attrib.items() >= {("file", "src/k.py"), ("line", "2")}
    assert "<img src=x>" in suites.find(".//failure").text
    assert suites.find(".//error").get("message") == "no check passed"


def test_workflow_commands_sit_on_the_line_and_hold_no_other(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    elsewhere = finding(file="torch/x.py", severity="warning")

    actions.publish([Result(job([finding(message=HOSTILE), elsewhere], kernel="a,b"), "src")])

    verdict, at_line, at_entry = capsys.readouterr().out.splitlines()
    assert at_line.startswith(
        "::error file=src/k.py,line=2,title=error%3A out_of_bounds in a%2Cb::"
    )
    assert "100%25%0Aat src/k.py:2" in at_line
    assert at_entry.startswith("::warning file=src/k.py,line=3,")
    assert verdict.startswith("::error title=a%2Cb%3A fail::")
    assert "**fail**" in (tmp_path / "summary").read_text()


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("GITHUB_REPOSITORY", "GITHUB_REF", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    (tmp_path / "src/kvet.toml").write_text('[kernels.norm]\nentry = "k.py:f"')
    (tmp_path / "src/k.py").write_text("import part")
    return tmp_path


def placed():
    request, folder = origins.place(assemble_for(CheckOptions()))
    return request.origin, folder


@pytest.mark.parametrize("remote", ["https://me:pw@git.test/acme/ops.git", "git@git.test:acme/ops"])
def test_the_origin_has_a_commit_only_while_the_sent_files_are_that_commit_s(project, remote):
    git = ["git", "-C", project, "-c", "user.name=t", "-c", "user.email=t@t"]
    for args in ("init -q", f"remote add origin {remote}", "add .", "commit -qm first"):
        subprocess.run([*git, *args.split()], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    (project / "src/unsent.py").touch()

    origin, folder = placed()
    (project / "src/part.py").touch()

    assert (origin.kernel, origin.repository, origin.commit) == ("norm", "acme/ops", head)
    assert folder == "src"
    assert placed()[0].commit is None


def test_the_origin_in_a_workflow_without_git(project, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project))
    monkeypatch.setenv("GITHUB_REPOSITORY", "acme/ops")
    monkeypatch.setenv("GITHUB_REF", "refs/pull/7/merge")

    origin, folder = placed()

    assert (origin.repository, origin.pull_request, origin.commit) == ("acme/ops", 7, None)
    assert folder == "src"
