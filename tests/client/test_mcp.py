"""`kvet mcp`, through the SDK's own client."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import mcp
import pytest

from kvet import Client
from kvet.mcp import waiting
from kvet.mcp.tools import server
from kvet_schemas.builtin_ops import BUILTIN_OPS
from tests.client.test_shared_lab import http  # noqa: F401
from tests.helpers import RIGHT
from tests.problems.test_kernelbench import NO_RELU, PROBLEM
from tests.processes import TOKEN
from tests.service.acting import check, claim, report
from tests.service.test_batches import finish

KERNEL = {"kernel": "k.py:right", "op": "rmsnorm", "files": {"k.py": RIGHT}}
FEW = {"shapes": ["2x4"], "dtypes": ["fp32"]}


@pytest.fixture
def talk(http, monkeypatch):  # noqa: F811
    """Runs a conversation with a server whose lab's worker the test plays."""
    monkeypatch.setattr(waiting, "PROGRESS_S", 0.02)

    async def connected(conversation):
        with anyio.fail_after(60):
            async with mcp.Client(server(waiting.AsyncLab(client, thread))) as tools:
                return await conversation(tools)

    with ThreadPoolExecutor(1) as thread, Client(str(http.base_url), TOKEN) as client:
        yield lambda conversation: anyio.run(connected, conversation)


def called(talk, tool, arguments):
    return talk(lambda tools: tools.call_tool(tool, arguments))


def test_on_stdio_the_embedded_lab_names_the_cause_and_its_line(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "solution.py").write_text(NO_RELU)
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "kvet", "mcp"], env=dict(os.environ), cwd=tmp_path
    )
    asked = {"kernel": "solution.py", "problem": "problem.py", "modes": ["eager"]}
    told = []

    async def note(progress, _, message):
        told.append((progress, message))

    async def conversation():
        with anyio.fail_after(300):
            async with mcp.Client(command) as tools:
                listed = await tools.list_tools()
                return listed, await tools.call_tool("check_kernel", asked, progress_callback=note)

    listed, result = anyio.run(conversation)

    answer = result.structured_content
    [finding] = answer["findings"]
    assert all(tool.description and tool.output_schema for tool in listed.tools)
    assert (answer["verdict"], finding["kind"]) == ("fail", "wrong_output")
    assert finding["line"].startswith("solution.py:") and finding["smallest_case"]
    assert "own rule it passes" in answer["benchmark"]
    assert len(result.content[0].text) < 2000
    assert told == sorted(dict(told).items()) and answer["job"] in told[0][1]


def test_a_comparison_may_be_left_running_and_read_later(talk, http):  # noqa: F811
    sides = {"old": "a.py:right", "new": "b.py:right", "files": {"a.py": RIGHT, "b.py": RIGHT}}
    started = called(talk, "compare_kernels", sides | FEW | {"op": "rmsnorm", "wait_s": 0})
    job = started.structured_content["job"]
    lease, limit = claim(http), {"limited_by": "It spills.", "share_of_roofline": 0.25}
    timings = [
        {"subject": subject, "phase": "forward", "clock": "graph", "samples": 9, **limit}
        | dict.fromkeys(["median_us", "low_us", "high_us"], us)
        for subject, us in {"candidate": 8, "baseline": 9}.items()
    ]
    report(http, lease, checks=[check() | {"mode": "bench", "timings": timings}], ending={})

    answer = called(talk, "read_job", {"job": job, "wait_s": 30}).structured_content

    assert started.structured_content["status"] == "queued"
    assert lease["request"]["baseline"]["entry"] == "a.py:right"
    [speed] = answer["speed"]
    assert (answer["verdict"], speed["us"], speed["old_us"]) == ("pass", 8, 9)
    assert (speed["limited_by"], speed["share_of_limit"]) == ("It spills.", 0.25)


def test_a_call_that_is_cancelled_cancels_its_job_and_no_other(talk, http):  # noqa: F811
    other = called(talk, "check_kernel", KERNEL | FEW | {"wait_s": 0}).structured_content["job"]

    async def conversation(tools):
        for tool, arguments in [
            ("read_job", {"job": other, "wait_s": 60}),
            ("check_kernel", KERNEL),
        ]:
            with anyio.CancelScope() as scope:

                async def give_up(*_, scope=scope):
                    scope.cancel()

                await tools.call_tool(tool, arguments, progress_callback=give_up)
        while not http.get("/v1/jobs?status=cancelled").json()["jobs"]:
            await anyio.sleep(0.02)

    talk(conversation)

    assert [job["status"] for job in http.get("/v1/jobs").json()["jobs"]] == ["cancelled", "queued"]
    finish(http)
    assert called(talk, "cancel_job", {"job": other}).structured_content["status"] == "finished"


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("check_kernel", KERNEL | {"op": "rmsnrom"}, "did you mean 'rmsnorm'"),
        ("check_kernel", {"kernel": "none.py:f"}, "there is no file"),
        ("check_kernel", KERNEL | {"files": {"../k.py": ""}}, "inside the submitted folder"),
        ("read_job", {"job": "none"}, "there is no job 'none'"),
    ],
)
def test_a_mistake_is_told_in_words(talk, tool, arguments, words):
    result = called(talk, tool, arguments)

    assert result.is_error and words in result.content[0].text


def test_every_op_is_listed(talk):
    ops = called(talk, "list_ops", {}).structured_content["ops"]

    assert [op["name"] for op in ops] == [op.name for op in BUILTIN_OPS.values()]
    assert ops[0]["tensors"] == {"x": "... N", "weight": "N"}
