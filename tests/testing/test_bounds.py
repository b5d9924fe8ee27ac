import pytest
import torch
import triton
import triton.language as tl

from examples.pipeline.model import Transformer
from kvet.testing import NotChecked, bounds
from kvet_kernels import launchers

pytestmark = pytest.mark.filterwarnings("error::kvet.testing.NotChecked")


@pytest.fixture
def step(here, monkeypatch):
    """Trains the example transformer once, and gives its gradients."""
    monkeypatch.setattr(launchers, "INTERPRETED", here == "cpu")

    def run():
        torch.manual_seed(0)
        model, tokens = Transformer(50).to(here), torch.randint(50, (2, 7), device=here)
        logits = model(tokens[:, :-1])
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        return [parameter.grad for parameter in model.parameters()]

    return run


def test_a_right_training_step_is_silent_and_unchanged(step, monkeypatch):
    with bounds():
        checked = step()

    monkeypatch.setattr(launchers, "INTERPRETED", False)
    torch.testing.assert_close(checked, step())


def test_an_overrun_in_backward_is_found_and_the_process_lives(step, monkeypatch):
    right = launchers.backward

    def with_the_stride_of_a_batch(*args):
        with monkeypatch.context() as patch:
            patch.setattr(launchers, "_as_rows", lambda x, _: (x, (x.stride(0), 1)))
            right(*args)

    with monkeypatch.context() as patch, pytest.raises(AssertionError) as raised, bounds():
        patch.setattr(launchers, "backward", with_the_stride_of_a_batch)
        step()

    report = str(raised.value)
    assert report.startswith("error: out_of_bounds")
    for words in ("`backward_kernel` reads", "kvet_kernels/pieces.py:", "x_row_stride=192"):
        assert words in report
    assert raised.traceback[-1].path.name == "launchers.py"
    with bounds():
        step()


@triton.jit
def fill(X, BLOCK: tl.constexpr):
    tl.store(X + tl.arange(0, BLOCK), 1.0)


def test_a_fault_that_the_code_swallows_is_still_raised_and_wrote_nothing(here):
    memory = torch.zeros(16, device=here)

    with pytest.raises(AssertionError, match="writes element 10 of `X`"), bounds():
        try:
            fill[(1,)](memory[:10], 16)
        except Exception:
            memory[0] = 2

    assert memory.tolist() == [2] + [1] * 9 + [0] * 6


def test_the_code_s_own_error_passes_through(here):
    with pytest.raises(ZeroDivisionError), bounds():
        fill[(1,)](torch.zeros(16, device=here), 16 // 0)


def test_it_warns_when_it_checked_nothing():
    with pytest.warns(NotChecked, match="no Triton kernel"), bounds():
        torch.ones(3).sum()


class OwnTuner(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)


@triton.jit
def reads_past(X, BLOCK: tl.constexpr):
    tl.store(X, tl.load(X + BLOCK))


def test_a_launch_s_line_is_the_caller_s_and_not_that_of_their_own_autotuner(here):
    configs = [triton.Config({"BLOCK": 4})]
    tuned = OwnTuner(reads_past, reads_past.arg_names, configs, [], None, None)

    with pytest.raises(AssertionError, match=r"launched at .*\n +tuned\[\(1,\)\]"), bounds():
        tuned[(1,)](torch.zeros(2, device=here))
