"""What `kvet check FOLDER` and `kvet init` make of a user's files."""

import tomllib
from pathlib import Path

import pytest

from kvet import project
from kvet.starter import starter
from kvet_schemas.trees import SourceError

FUNCTIONS = """
class Old(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, scale=2.0): ...

class New(torch.autograd.Function):
    @staticmethod
    def forward(gate, up, scale=2.0): ...

    @staticmethod
    def setup_context(ctx, inputs, output): ...
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lib").mkdir()


def test_a_folder_stands_for_its_file_unless_a_kernel_has_its_name():
    with pytest.raises(SourceError, match=r"there is no lib/kvet\.toml\. `pytest --kvet-record`"):
        project.with_folder(project.CheckOptions(), ["lib"])
    Path("lib/kvet.toml").touch()

    options, targets, folders = project.with_folder(project.CheckOptions(), ["lib"])
    assert (options.config, targets, folders) == (Path("lib/kvet.toml"), [], [Path("lib")])

    Path("kvet.toml").write_text('[kernels.lib]\nentry = "a:b"\n')
    assert project.with_folder(project.CheckOptions(), ["lib"])[1:] == (["lib"], [])


@pytest.mark.parametrize("name", ["Old", "New", "Old.apply"])
def test_init_reads_the_parameters_of_an_autograd_function(name):
    Path("f.py").write_text(FUNCTIONS)

    [op] = tomllib.loads(starter(f"f.py:{name}", None, None))["ops"].values()

    assert (list(op["inputs"]), op["scalars"]) == (["gate", "up"], {"scale": [2.0]})
