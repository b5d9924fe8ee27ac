import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_passes_a_check_outside_the_checkout(tmp_path, source):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    copy, venv = tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # The dependencies are borrowed. A path file does not bring the checkout's own along.
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", copy)
        [what] = copy.glob("dist/*.whl")
    else:
        run("git", "init", "-q", copy)
        run("git", "-C", copy, "add", ".")
        run("git", "-C", copy, "-c", "user.name=t", "-c", "user.email=t@t", "commit", "-qm", "t")
        what = f"git+{copy.as_uri()}"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(venv / "bin/python", "-m", "pip", "install", *options, what)
    shutil.rmtree(copy)

    assert "PASS" in run(venv / "bin/kvet", "check", "--shape", "2x3x257", "--mode", "eager")
    assert str(venv) in run(
        venv / "bin/python", "-c", "import kvet_workers as w; print(w.__file__)"
    )
