import time

import httpx
import pytest

from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings
from tests.github.scene import People
from tests.helpers import ROOT
from tests.processes import wait_for

TOML = """
[kernels.norm]
entry = "src/norms.py:rms_norm"
device = "cpu"
shapes = ["2x3x8"]
dtypes = ["float32"]
modes = ["bounds", "eager"]
"""
FAULTY = (ROOT / "examples/norms.py").read_text()
RIGHT = FAULTY.replace("x.stride(0), M", "N, M")


@pytest.fixture
def clock():
    return time.time


def test_a_wrong_stride_fails_on_its_line_and_its_fix_turns_the_check_green(github, tmp_path):
    with EmbeddedLab(ServiceSettings(data_dir=tmp_path, token="secret")) as lab:
        lab.work("cpu", slots=1, spares=0)
        with httpx.Client(base_url=lab.serve()[0], trust_env=False) as http:
            people = People(github, http)
            people.land({"kvet.toml": TOML, "src/norms.py": RIGHT})

            people.push({"src/norms.py": FAULTY})
            wait_for(lambda: people.conclusions == ["failure"] and "failed" in "".join(people.said))
            failed, first = people.check, dict(github.comments[0])

            people.push({"src/norms.py": RIGHT + "# mended\n"})
            wait_for(lambda: "1 kernel passed" in people.comment)
            jobs = http.get("/v1/jobs", headers={"Authorization": "Bearer secret"}).json()["jobs"]

    [note] = failed["annotations"]
    assert (note["path"], note["annotation_level"]) == ("src/norms.py", "failure")
    assert "tl.load(X + row * stride_x" in FAULTY.splitlines()[note["start_line"] - 1]
    assert "# fault" in note["message"]
    assert failed["statuses"] == ["queued", "in_progress", "completed"]
    for words in ("out_of_bounds", "smallest case: 1x2x2", "kvet check norm", "not a GPU"):
        assert words in first["body"]
    assert f"(https://lab.test/jobs/{jobs[-1]['id']})" in first["body"]
    assert "the base has it too" not in first["body"]
    assert people.conclusions == ["failure", "success"]
    assert [comment["id"] for comment in github.comments] == [first["id"]]
    assert "out_of_bounds" not in people.comment
