import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import yaml

from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings
from tests.github.scene import FAULTY, TOML, judged
from tests.helpers import ROOT
from tests.processes import wait_for
from tests.service import acting

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_accepts_the_action_and_the_workflow_of_the_docs(tmp_path):
    [example] = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/github.md").read_text())
    # It reads only the inputs of an action. For its steps, they must be a workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    (workflows / "example.yml").write_text(example.replace("OWNER/kernelvet@main", "./"))
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))

    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


def test_its_last_step_annotates_the_line_and_fails(tmp_path):
    def step(**inputs):
        env = {"RUNNER_TEMP": tmp_path, "GITHUB_WORKSPACE": tmp_path, "PATH": os.environ["PATH"]}
        last = ACTION["runs"]["steps"][-1]
        for name, value in last["env"].items():
            env[name] = inputs.get(re.fullmatch(r"\$\{\{ .*\.([\w-]+) }}", value)[1], "")
        command = ["bash", "-eo", "pipefail", "-c", last["run"]]
        return subprocess.run(
            command, cwd=tmp_path / "ops", env=env, capture_output=True, text=True, timeout=60
        )

    (tmp_path / "kvet").symlink_to(Path(sys.executable).parents[1])
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/kvet.toml").write_text(TOML)
    (tmp_path / "ops/k.py").write_text(FAULTY)
    with (
        EmbeddedLab(ServiceSettings(data_dir=tmp_path, token="t")) as lab,
        ThreadPoolExecutor() as pool,
    ):
        url, token = lab.serve()
        running = pool.submit(step, url=url, token=token, suite="quick")
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False) as http:
            lease = wait_for(lambda: acting.claim(http), 30)
            acting.report(http, lease, ending={}, **judged(lease["request"]))
        done = running.result()

    assert (done.returncode, lease["request"]["suite"]) == (1, "quick")
    assert done.stdout.splitlines()[1].startswith("::error file=ops/k.py,line=3,")
    assert "gets no secrets" in step(url=url).stdout


@pytest.mark.parametrize("step", ACTION["runs"]["steps"][1:], ids=lambda step: step["name"])
def test_its_python_finds_its_library_wherever_the_runner_keeps_it(step):
    script = step["run"].splitlines()[0] + "; printenv LD_LIBRARY_PATH"
    env = {"PYTHON": "/tools/3.12/x64/bin/python", "LD_LIBRARY_PATH": "/own"}

    done = subprocess.run(["bash", "-c", script], env=os.environ | env, capture_output=True)

    assert "python-path" in step["env"]["PYTHON"]
    assert done.stdout == b"/tools/3.12/x64/lib:/own\n"
