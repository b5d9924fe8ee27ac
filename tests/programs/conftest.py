import shutil
import subprocess
import sys

import pytest

from tests.helpers import HEADER, ROOT

KERNELS = """
@triton.jit
def double(X: torch.Tensor, Y, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    tl.store(Y + cols, 2 * tl.load(X + cols, cols < N), cols < N)

@triton.jit
def forgotten(X):
    pass

def doubled(x, extra=0):
    y = torch.empty(x.shape, device=x.device)
    x = x.view(-1) if x.is_contiguous() else x
    double[(1,)](x, y, x.numel() + extra, BLOCK=128)
    return y

def with_options(x, **options):
    double[(1,)](x, x, x.numel(), BLOCK=128)

def by_address(table):
    double[(1,)](table, table.clone(), 1, BLOCK=128)

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scratch, labels, dtype):
        scratch += 1
        return doubled(x.contiguous())

    @staticmethod
    def backward(ctx, dy):
        dy = dy.contiguous()
        double[(1,)](dy, dy, dy.numel(), BLOCK=128)
        return dy, None, None, None
"""


@pytest.fixture
def python(tmp_path, device, monkeypatch):
    """Runs Python in a folder that has `kernels.py` and the examples' RMSNorm."""
    (tmp_path / "kernels.py").write_text(HEADER + KERNELS)
    for name in ("norms.py", "train.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def run(*words):
        return subprocess.run([sys.executable, *words], capture_output=True, text=True)

    return run
