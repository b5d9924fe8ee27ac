import subprocess
from contextlib import chdir

import pytest

from kvet.comparison import request_to_compare
from kvet.project import CheckOptions, request_for, select
from kvet.sources import collect
from kvet.starter import starter
from kvet_schemas.trees import SourceError


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


def test_only_the_files_that_the_entry_needs_are_sent(write):
    needed = {
        "src/pkg/__init__.py": "from .lazy import thing",
        "src/pkg/lazy.py": "def thing():\n    import shared",
        "src/pkg/ops/__init__.py": "",
        "src/pkg/ops/norm.py": "from .. import util\nfrom pkg.ops import kernel\n'a.cu'",
        "src/pkg/ops/kernel.py": "from . import norm",
        "src/pkg/ops/a.cu": "",
        "src/pkg/util.py": "def broken(:",
        "shared.py": "",
    }
    write(needed | {"src/pkg/unused.py": "", "secrets.py": ""})

    assert collect(["src/pkg/ops/norm.py:f"]).files == needed


def test_a_file_outside_the_current_folder_is_named_from_its_own(write, tmp_path):
    write({"a/k.py": "import near", "a/near.py": "", "b/empty.txt": ""})

    bundle = collect(["../a/k.py:f"], tmp_path / "b")

    assert (sorted(bundle.files), bundle.entries) == (["k.py", "near.py"], ["k.py:f"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_however_they_were_saved(write, encoding):
    toml = '[kernels.k]\r\nentry = "k.py:f"\r\ndtypes = ["BF16"]\r\n'
    write({"k.py": "a = '\u00b5'\r\n".encode(encoding), "kvet.toml": toml.encode(encoding)})

    request = request_for(CheckOptions())

    assert (request.candidate.files, request.intent.dtypes) == (
        {"k.py": "a = '\u00b5'\n"},
        ["bfloat16"],
    )


def test_the_command_line_overrides_the_project_s_file(write):
    toml = '[kernels.k]\nentry = "k.py:f"\nop = "softmax"\nargs = {a = 1, b = 2}\nsuite = "deep"'
    write({"k.py": "", "kvet.toml": toml})
    args = ["b=none", "c=llama", "d=1e-5", "e=True"]

    request = request_for(CheckOptions("./k.py:f", args=args, fields={"suite": "quick", "seed": 0}))

    assert (request.op, request.suite) == ("softmax", "quick")
    assert request.candidate.args == {"a": 1, "b": None, "c": "llama", "d": 1e-5, "e": True}


@pytest.mark.parametrize(
    ("toml", "target", "words"),
    [
        ("[kernels.k", None, "not valid TOML"),
        ('[kernel.k]\nentry = "k.py:f"', None, "did you mean 'kernels'"),
        ('[kernels.k]\nentry = "k.py:f"\nlayouts = ["contigous"]', None, "mean 'contiguous'"),
        ('[kernels.k]\nentry = "k.py:f"\nwaivers = [{kind = "race"}]', None, "reason"),
        ('[kernels.norm]\nentry = "k.py:f"', "nrom", "did you mean 'norm'"),
        ("", "k.py", "with one of f"),
        ("", "gone.py:f", "there is no file"),
    ],
)
def test_a_mistake_is_named(write, toml, target, words):
    write({"k.py": "def f(x): ...", "kvet.toml": toml})

    with pytest.raises(SourceError, match=words):
        request_for(CheckOptions(target))


BAD_OP = '[ops.softmax]\ninputs = {x = "M N"}\nreference = "k.py:f"\nindependent = ["Q"]\n'


@pytest.mark.parametrize(
    ("toml", "target", "words"),
    [
        (BAD_OP, "k.py:softmax", "ops.softmax: unknown dimension 'Q'"),
        (BAD_OP, "k.py:anything", "ops.softmax: unknown dimension 'Q'"),
        (BAD_OP + '[kernels.softmax]\nentry = "k.py:g"', "softmax", "unknown dimension 'Q'"),
        ('[kernels.b]\nentry = "k.py:g"\nsute = "deep"', "k.py:g", "kernels.b: unknown field"),
        ('[kernels.b]\nentry = "gone.py:g"', "b", "there is no file"),
        ("[kernels]\nb = 1", "b", "kernels.b: Input should be"),
    ],
)
def test_a_mistake_stops_only_what_needs_that_entry(write, toml, target, words):
    write({"k.py": "", "kvet.toml": f'{toml}\n[kernels.a]\nentry = "k.py:f"\nop = "swiglu"'})

    every = select(CheckOptions(), [])

    [mistake] = every.mistakes
    assert ([options.target for options in every.targets], words in mistake) == (["a"], True)
    assert not select(CheckOptions(), ["a"]).mistakes
    with pytest.raises(SourceError, match=words):
        request_for(CheckOptions(target))


def test_a_file_with_only_a_bad_op_is_no_reason_to_check_the_lab_s_own(write):
    write({"kvet.toml": BAD_OP})

    with pytest.raises(SourceError, match="unknown dimension"):
        select(CheckOptions(), [])


@pytest.mark.parametrize(("name", "op"), [("fused_layer_norm", "layernorm"), ("axpy", "axpy")])
def test_a_starter_file_makes_a_request(write, name, op):
    write({"k.py": f"def {name}(x, y, alpha=2.0): ...", "kvet.toml": ""})
    write({"kvet.toml": starter(f"k.py:{name}", None, None)})

    assert request_for(CheckOptions()).spec.name == op


def test_two_files_or_two_revisions_are_compared(write, tmp_path):
    def commit(text):
        write({"sub/k.py": "import part", "sub/part.py": text})
        git = ["git", "-c", "user.name=t", "-c", "user.email=t@t"]
        for args in (["init", "-q"], ["add", "."], ["commit", "-qm", text]):
            subprocess.run([*git, *args], check=True)

    def compared(old, new, kernel="k.py:f"):
        with chdir(tmp_path / "sub"):
            request = request_to_compare(old, new, CheckOptions(kernel))
        return [side.files["part.py"] for side in (request.baseline, request.candidate)]

    commit("first")
    commit("second")
    write({"sub/part.py": "edited", "sub/other.py": "import part"})

    assert compared("HEAD~1", "HEAD") == ["first", "second"]
    assert compared("HEAD", None) == ["second", "edited"]
    assert compared("HEAD~1", "k.py:f", None) == ["first", "edited"]
    assert compared("other.py:f", "k.py:f", None) == ["edited", "edited"]
    with pytest.raises(SourceError, match="no-such-branch"):
        compared("no-such-branch", None)


@pytest.mark.parametrize(
    ("pattern", "sent"),
    [
        ("*.cu", ["a.cu"]),
        ("csrc/*", ["csrc/b.cu"]),
        ("csrc/**", ["csrc/b.cu", "csrc/deep/c.cu", "csrc/deep/d.h"]),
        ("**/*.cu", ["a.cu", "csrc/b.cu", "csrc/deep/c.cu"]),
        ("./csrc/deep/../b.cu", ["csrc/b.cu"]),
        ("gone/*", []),
    ],
)
def test_patterns_add_files(write, pattern, sent):
    write(dict.fromkeys(["k.py", "a.cu", "csrc/b.cu", "csrc/deep/c.cu", "csrc/deep/d.h"], ""))
    write({"kvet.toml": f'[kernels.k]\nentry = "k.py:f"\nfiles = ["{pattern}"]'})

    assert list(request_for(CheckOptions()).candidate.files) == [*sent, "k.py"]


def test_the_client_guesses_the_op_of_a_local_entry(cpu_lab, tmp_path, monkeypatch):
    (tmp_path / "k.py").write_text("def softmax(x): return x.softmax(-1)")
    monkeypatch.chdir(tmp_path)

    job = cpu_lab.check("k.py:softmax", shapes="2x3", dtypes="fp32", modes="eager")

    assert (job.op, job.verdict) == ("softmax", "pass")
