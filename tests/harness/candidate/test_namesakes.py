"""A candidate is never compared with itself because the reference's code has the same names."""

import importlib
import sys

import pytest
import torch

from kvet.sources import collect
from kvet.testing import assert_ok
from kvet_schemas.requests import JobRequest
from kvet_workers.harness.hooks import redefinitions
from kvet_workers.in_process import LocalExecutor

SMALL = {"shapes": ["2x3"], "dtypes": ["fp32"], "modes": ["eager"]}
TIMES = "def f(x): return x * FACTOR"
REGISTERED = """
import torch

@torch.library.custom_op("namesakes::times", mutates_args=())
def f(x: torch.Tensor) -> torch.Tensor:
    return x * FACTOR
"""


def in_folder(folder, files, factor):
    return {f"{folder}/{n}": text.replace("FACTOR", str(factor)) for n, text in files.items()}


@pytest.fixture
def check(write, tmp_path):
    """Bundles as the command does, and loads both entries as a worker does."""

    def check(files, entry, reference):
        write(files, tmp_path / "typed")
        bundle = collect([entry, reference], tmp_path / "typed")
        write(bundle.files, tmp_path / "sent")
        candidate = {"files": bundle.files, "entry": bundle.entries[0]}
        op = {"inputs": {"x": "M N"}, "reference": bundle.entries[1]}
        request = JobRequest(candidate=candidate, op=op, fail_fast=True, **SMALL)
        executor = LocalExecutor("cpu", tmp_path / "sent", {})
        findings, ending = executor.run(request)
        outcomes = [check.reason or check.outcome for check in executor.checks]
        return ending.bad_input or " ".join([finding.kind for finding in findings] or outcomes)

    return check


@pytest.mark.parametrize(
    ("file", "files"),
    [
        ("my-impl.py", {"my-impl.py": TIMES}),
        ("random.py", {"random.py": TIMES}),
        ("pkg/impl.py", {"pkg/__init__.py": "", "pkg/impl.py": TIMES}),
        ("impl.py", {"impl.py": "from helper import f", "helper.py": TIMES}),
        ("impl.py", {"impl.py": "from parts.helper import f", "parts/helper.py": TIMES}),
        ("impl.py", {"impl.py": "def f(x):\n import late\n return late.f(x)", "late.py": TIMES}),
        ("impl.py", {"impl.py": "from common import f", "helper.py": TIMES}),
        ("p/k.py", {"p/__init__.py": "", "p/k.py": "from near import f", "p/near.py": TIMES}),
    ],
)
def test_each_entry_gets_the_files_beside_it(check, file, files):
    both = in_folder("a", files, 3) | in_folder("b", files, 2)

    found = check(both | {"common.py": "from helper import f"}, f"a/{file}:f", f"b/{file}:f")

    assert found == "wrong_output"


def test_a_right_namesake_passes_and_what_both_import_loads_once(check, capsys):
    files = {"impl.py": "import once\nfrom helper import f", "helper.py": TIMES}
    both = in_folder("a", files, 2) | in_folder("b", files, 2) | {"once.py": "print('loaded')"}

    assert check(both, "a/impl.py:f", "b/impl.py:f") == "passed"
    assert capsys.readouterr().out == "loaded\n"


@pytest.mark.parametrize("entries", [("src/lib/k.py:f", "lib.k:f"), ("lib.k:f", "src/lib/k.py:f")])
def test_a_checkout_is_told_from_its_installed_release(check, write, tmp_path, entries):
    files = {"lib/__init__.py": "", "lib/k.py": TIMES}
    write(in_folder("site", files, 2))
    sys.path.append(str(tmp_path / "site"))

    assert check(in_folder("src", files, 3), *entries) == "wrong_output"


def test_a_package_that_the_process_has_loaded_does_not_stand_in(check):
    importlib.import_module("kvet_kernels.references")
    files = {"kvet_kernels/__init__.py": "", "kvet_kernels/references.py": "def softmax(x): ..."}
    entry = "a/kvet_kernels/references.py:softmax"

    found = check(in_folder("a", files, 1), entry, "kvet_kernels.references:softmax")

    assert found == "bad_candidate"


def test_a_reference_may_not_call_an_op_that_the_candidate_redefines(check):
    files = in_folder("a", {"new.py": REGISTERED}, 3) | in_folder("b", {"old.py": REGISTERED}, 2)

    found = check(files, "a/new.py:f", "b/old.py:f")

    assert "calls `namesakes::times`, which the candidate redefines" in found


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [(TIMES, AssertionError, "wrong_output"), (REGISTERED, ValueError, "redefine `namesakes")],
    ids=["plain", "custom op"],
)
def test_nor_does_what_the_caller_imported_stand_in(write, tmp_path, source, error, words):
    files = {"impl.py": "from helper import f", "helper.py": source}
    write(in_folder("a", files, 3) | in_folder("b", files, 2))
    sys.path.insert(0, str(tmp_path / "a"))
    own = importlib.import_module("impl")

    with pytest.raises(error, match=words):
        assert_ok(own.f, "softmax", reference="b/impl.py:f", **SMALL)

    assert sys.modules["impl"] is own


def test_the_first_definition_of_a_redefined_op_stays_safe_to_call():
    def define(factor):
        @torch.library.custom_op("namesakes::twice_defined", mutates_args=())
        def f(x: torch.Tensor) -> torch.Tensor:
            return x * factor

        return f

    first = define(2)
    with redefinitions.noted() as names:
        second = define(3)

    assert names == {"namesakes::twice_defined"}
    assert first._opoverload is second._opoverload
    assert first(torch.ones(())) == 3
