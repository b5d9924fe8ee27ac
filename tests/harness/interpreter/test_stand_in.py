"""With no GPU, the user's code is shown one. torch is not."""

import inspect

import pytest
import torch
import triton
import triton.language as tl
from torch._inductor import codecache
from torch.utils._python_dispatch import TorchDispatchMode

from kvet.testing import assert_ok
from kvet_workers.harness import checking, places

CASE = {"shapes": ["2x4"], "dtypes": ["fp32"], "device": "cpu"}


@pytest.fixture
def no_gpu():
    with places.in_authors_process(), checking.prepared("cpu"):
        yield


def is_really_on_cpu(tensor):
    return str(tensor.device) == "cpu"


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.zeros(2, device="cuda"),
        lambda x: torch.tensor([1], device=torch.device("cuda", x.device.index)),
        lambda x: torch.arange(2, device=torch.cuda.current_device()),
        lambda x: torch.empty_like(x, device=x.device.type),
        lambda x: torch.rand(2, generator=torch.Generator("cuda"), pin_memory=True),
        lambda x: x.new_ones(2, device="cuda:0"),
        lambda x: x.cuda(),
        lambda x: x.pin_memory().to("cuda", torch.half, non_blocking=True),
        lambda x: x.to(x.get_device()),
        lambda x: torch.nn.Linear(2, 2, device="cuda").weight,
        lambda x: torch.nn.BatchNorm1d(2).cuda().to("cuda").running_mean,
    ],
)
def test_what_is_made_for_cuda_is_on_the_cpu_and_says_cuda(no_gpu, make):
    made = make(torch.ones(2))

    assert is_really_on_cpu(made)
    assert (made.is_cuda, made.is_cpu, made.device.type) == (True, False, "cuda")


def test_the_card_answers(no_gpu):
    x, cuda, driver = torch.ones(2), torch.cuda, triton.runtime.driver.active

    cuda.set_device(x.device)
    with cuda.device(x.device.index), cuda.stream(side := cuda.Stream()), torch.device("cuda"):
        side.wait_stream(cuda.current_stream())
        assert is_really_on_cpu(torch.ones(2))

    assert (cuda.is_available(), cuda.device_count(), bool(torch.version.cuda)) == (True, 1, True)
    assert (cuda.get_device_capability(), driver.get_current_target().arch) == ((8, 9), 89)
    assert cuda.get_device_properties(x.device).multi_processor_count == 8
    assert driver.utils.get_device_properties(0)["multiprocessor_count"] == 8
    assert [n for n, b in triton.backends.backends.items() if b.driver.is_active()] == ["nvidia"]
    assert x.device == driver.get_active_torch_device()
    assert torch.utils._triton.has_triton()
    assert torch._C._cuda_getCurrentRawStream(cuda.device(0).idx) == 0
    assert not torch.ones(2, device="meta").is_cuda


def test_autocast_for_cuda_is_the_cpu_s(no_gpu):
    x = torch.ones(2, 2)

    with torch.autocast("cuda", torch.bfloat16):
        assert (x @ x).dtype == torch.get_autocast_dtype(x.device.type) == torch.bfloat16
        with torch.amp.autocast(x.device.type, enabled=False):
            assert (x @ x).dtype == torch.float32


def test_torch_s_names_still_serve_as_keys_and_types(no_gpu):
    class Recording(TorchDispatchMode, torch.autocast): ...

    def scripted(x: torch.Tensor):
        return torch.zeros(2, device=x.device).to(x.dtype), x.is_cuda

    assert {torch.zeros: "found"}[vars(torch)["zeros"]] == "found"
    assert isinstance(torch.default_generator, torch.Generator | None)
    assert isinstance(torch.Generator(), torch.Generator)
    assert vars(torch)["autocast"] in Recording.__mro__
    if hasattr(torch.jit, "script"):  # torch 2.16 has none
        assert torch.jit.script(scripted)(torch.ones(2))[1] is False


def test_nothing_outlives_the_check():
    def seen():
        x = torch.ones(1)
        return x.is_cuda, x.device.type, torch.cuda.is_available(), type(torch), torch.zeros

    before, attributes = seen(), dict(vars(torch.Tensor))
    with places.in_authors_process(), checking.prepared("cpu"):
        assert seen()[:3] == (True, "cuda", True)

    assert (seen(), dict(vars(torch.Tensor))) == (before, attributes)
    assert torch.zeros is before[-1]


@triton.jit
def scale(X, Y, factor, n):
    at = tl.arange(0, 1024)
    tl.store(Y + at, tl.load(X + at, at < n, 0) * factor, at < n)


def launch(x):
    assert x.is_cuda and x.device.type == "cuda"
    y = torch.empty(x.shape, device="cuda")
    with torch.cuda.device(x.device.index):
        scale[(1,)](x.contiguous(), y, 2.0, x.numel())
    return y


def twice(x):
    return x.cuda() * torch.tensor(2, device="cuda")


@pytest.fixture
def registered():
    with places.in_authors_process(), checking.prepared("cpu"):

        @torch.library.custom_op("stand_in::twice", mutates_args=(), device_types="cuda")
        def op(x: torch.Tensor) -> torch.Tensor:
            return launch(x)

    op.register_fake(lambda x: x.new_empty(x.shape))
    op.register_autograd(lambda ctx, dy: op(dy))
    return op


def check(candidate, *modes):
    return assert_ok(candidate, {"inputs": {"x": "M N"}}, reference=twice, modes=modes, **CASE)


def test_a_launcher_and_a_reference_that_insist_on_cuda_are_judged(registered):
    class Wrong(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: launch(x))
        backward = staticmethod(lambda ctx, dy: launch(launch(dy)))

    job = check(registered, "eager", "bounds", "opcheck", "export", "aot_eager")

    assert {check.outcome for check in job.checks} == {"passed"}
    with pytest.raises(AssertionError, match="gradient of `x`"):
        check(lambda x: Wrong.apply(x), "eager")


def test_a_question_that_dynamo_answers_itself_is_a_skip(registered):
    def guarded(x):
        if not x.is_cuda:
            raise ValueError("wrong place")
        return registered(x)

    with pytest.raises(AssertionError, match="sees that there is no GPU") as raised:
        check(guarded, "eager", "dynamo")

    assert "trace_failure" not in str(raised.value)


def test_torch_sees_no_card(no_gpu):
    """Inductor keys its caches on the card."""
    system = inspect.unwrap(codecache.CacheBase.get_system)()

    assert torch.cuda.is_available() and "interpreter" not in str(system)
