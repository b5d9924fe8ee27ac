import re
import shlex

import pytest
from typer.testing import CliRunner

from kvet.cli import running
from kvet.cli.main import app
from tests.helpers import ROOT

COMMANDS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[2])
def test_a_recipe_s_command_passes(lab, device, monkeypatch, command):
    monkeypatch.chdir(ROOT / "examples/recipes")
    monkeypatch.setattr(type(lab), "__exit__", lambda *_: None)  # other tests need the lab too
    monkeypatch.setattr(running, "client_for", lambda *_, **__: (lab, None))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("kvet.cli.logs.configure", lambda _: None)

    done = CliRunner().invoke(app, shlex.split(command.replace("\\\n", ""))[1:])

    code = 3 if "cuda_" in command and device == "cpu" else 0
    assert (done.exit_code, "warning" in done.stdout) == (code, False), done.output
