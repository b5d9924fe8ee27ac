"""A file loads through packages that do not, and what it does need is named."""

import importlib
import sys

import pytest

from kvet.sources import collect
from kvet.testing import assert_ok
from kvet_schemas import limits
from kvet_schemas.trees import SourceError
from kvet_workers.harness import checking, places
from kvet_workers.harness.candidate import loading, namesakes, packages
from kvet_workers.harness.candidate.blame import blame
from kvet_workers.harness.faults import Fault

LIBRARY = {
    "big/__init__.py": (
        "from __future__ import annotations\n"
        "from .models import Model\n"
        "from . import serving, sizes\n"
        "DEFAULT = Model()\n"
        "VERSION: Later = 3\n"
        "def build(): return Model()"
    ),
    "big/models.py": "import os\nimport absent_models",
    "big/serving.py": "import absent_server",
    "big/sizes.py": "BLOCK = 4",
    "big/ops/__init__.py": "from .fused import *\nfrom .norm import norm",
    "big/ops/fused.py": "import absent_extension",
    "big/ops/norm.py": (
        "import big\nfrom big.util import twice\n"
        "def norm(x): return twice(x) + big.VERSION + big.sizes.BLOCK"
    ),
    "big/util/__init__.py": "from .hub import fetch\nfrom .numbers import twice",
    "big/util/hub.py": "import absent_hub",
    "big/util/numbers.py": "def twice(x): return 2 * x",
}


@pytest.fixture
def load(write, tmp_path):
    def load(entry, files=None):
        write(LIBRARY | (files or {}))
        namesakes.arrange(tmp_path, entry, [])
        return loading.load(tmp_path, entry)

    with places.in_authors_process(), checking.prepared("cpu"):
        yield load


@pytest.mark.parametrize("entry", ["big/ops/norm.py:norm", "big.ops.norm:norm", "big.ops:norm"])
def test_a_file_loads_and_the_report_says_what_was_left_out(load, entry):
    assert load(entry)(10) == 27
    assert packages.notes()[0] == (
        "loaded without big/__init__.py:2 and 2 more of its statements: "
        "ModuleNotFoundError: No module named 'absent_models'"
    )


@pytest.mark.parametrize(
    ("source", "missing", "place"),
    [
        ("\nimport absent_itself", "absent_itself", "big/k.py:2"),
        ("from big import Model", "absent_models", "big/models.py:2"),
        ("from big import DEFAULT", "absent_models", "big/models.py:2"),
        ("from . import serving", "absent_server", "big/serving.py:1"),
        ("from big.ops import starred", "absent_extension", "big/ops/fused.py:1"),
        ("import big\nbig.build()", "absent_models", "big/models.py:2"),
        ("import big\ngetattr(big, 'Model', None)", "absent_models", "big/models.py:2"),
    ],
)
def test_what_the_file_does_need_is_named_with_its_line(load, source, missing, place):
    with pytest.raises(Fault, match=f"No module named '{missing}'") as raised:
        load("big/k.py:f", {"big/k.py": f"{source}\ndef f(): ..."})

    assert (raised.value.kind, str(raised.value.location)) == ("bad_candidate", place)


def test_what_only_a_call_needs_is_named_too(load):
    with pytest.raises(NameError) as raised:
        load("big:build")()

    fault = blame(raised.value, "cpu", True, None)
    assert (str(fault.location), "absent_models" in fault.hint) == ("big/models.py:2", True)


def test_a_name_does_not_keep_the_value_that_the_failed_import_would_replace(load):
    with pytest.raises(Fault, match="absent_fast"):
        load("two:f", {"two/__init__.py": "f = abs\nfrom absent_fast import f"})


@pytest.mark.parametrize(
    "attempt",
    [
        "try:\n    import big\n    f = 'fast'\nexcept ImportError:\n    pass",
        "import contextlib\nwith contextlib.suppress(ImportError):\n    import big\n    f = 'fast'",
    ],
)
def test_an_importer_that_is_ready_for_the_failure_sees_it(load, attempt):
    assert load("k.py:f", {"k.py": f"f = 'plain'\n{attempt}"}) == "plain"


def test_another_error_in_a_package_stops_the_load(load):
    with pytest.raises(Fault, match="ZeroDivisionError"):
        load("big/ops/norm.py:norm", {"big/__init__.py": "1 / 0"})


def test_the_caller_s_own_imports_fail_as_they_did(write, tmp_path):
    write(LIBRARY | {"big/plain.py": "def softmax(x): return x.softmax(-1)"})
    case = {"shapes": ["2x3"], "dtypes": ["fp32"], "modes": ["eager"]}

    job = assert_ok(lambda x: x.softmax(-1), "softmax", reference="big.plain:softmax", **case)

    assert "loaded without big/__init__.py:2" in " ".join(job.checks[0].notes)
    sys.path.append(str(tmp_path))
    with checking.prepared("cpu"), pytest.raises(ModuleNotFoundError, match="absent_models"):
        importlib.import_module("big")


def test_of_a_package_past_the_limits_only_what_must_load_is_sent(write, tmp_path, monkeypatch):
    optional = "try:\n    from . import tuned\nexcept ImportError:\n    tuned = None\n"
    unsent = {"big/serving.py", "big/ops/fused.py", "big/util/hub.py"}
    files = LIBRARY | {
        "big/sizes.py": f"{optional}BLOCK = tuned.BLOCK if tuned else 0\ndef f(): import big.rare",
        "big/tuned.py": "from .cards import BLOCK",
        "big/cards/__init__.py": (
            "from ..blocks import best\ndef _pick(): return best\n"
            "def __getattr__(name):\n"
            "    if name == 'BLOCK': return _pick()\n    raise AttributeError"
        ),
        "big/blocks.py": "best = 4",
    }
    write(files | {"big/rare.py": ""})
    monkeypatch.setattr(limits, "FILES", len(files) - len(unsent))

    bundle = collect(["big/ops/norm.py:norm"])

    assert bundle.files.keys() == files.keys() - unsent
    write(bundle.files, tmp_path / "sent")
    with places.in_authors_process(), checking.prepared("cpu"):
        namesakes.arrange(tmp_path / "sent", bundle.entries[0], [])
        assert loading.load(tmp_path / "sent", bundle.entries[0])(10) == 27
    monkeypatch.setattr(limits, "FILES", 3)
    with pytest.raises(SourceError, match="limit of 3 files"):
        collect(["big/ops/norm.py:norm"])


@pytest.mark.parametrize(
    ("source", "library", "is_the_library_s"),
    [
        ("import probing", "raise RuntimeError('no device was found')", True),
        ("import probing", "import absent_server", False),
        ("import probing\nprobing.half(None)", "def half(x): return x / 2", False),
        ("import probing\n1 / 0", "", False),
    ],
)
def test_only_an_installed_module_s_own_failure_may_be_for_want_of_a_gpu(
    write, tmp_path, monkeypatch, source, library, is_the_library_s
):
    write({"sent/kernel.py": source, "site/probing.py": library})
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(places, "job_s_root", lambda: tmp_path / "sent")

    with pytest.raises(Fault) as raised:
        loading.load(tmp_path / "sent", "kernel.py:norm")

    assert loading.stopped_in_an_installed_module(raised.value) == is_the_library_s
