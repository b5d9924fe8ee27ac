"""The parts of the guard for a GPU that need none: its compilation, and programs taking turns."""

import re
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from kvet_workers.harness.bounds import guard_compiler, guard_gpu, turns
from kvet_workers.harness.bounds.model import EVERY_SITE, NO_SITE, Site, Violation, extents_of
from kvet_workers.harness.hooks.launches import intercepting
from tests.zoo.right import descriptors

LOAD, STORE = Site.of("", 1, "load"), Site.of("", 2, "store")


@pytest.fixture
def twins(monkeypatch):
    """Each launch is only compiled, for Hopper."""
    hopper = SimpleNamespace(
        get_current_device=lambda: "hopper",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(driver, "_active", hopper)
    compiled = []

    def compile_only(launch):
        extents = extents_of(launch.arguments, launch.constants)
        compiled.append(guard_gpu.compile_twin(launch, extents, torch.zeros(2).long())[1])

    with intercepting(compile_only):
        yield compiled


@pytest.mark.slow
def test_no_descriptor_s_access_escapes_the_guard(twins, monkeypatch):
    monkeypatch.setattr(triton, "set_allocator", lambda _: None)

    descriptors.centre(torch.zeros(2, 3, 8))

    [twin] = twins
    assert "tt.descriptor_" not in twin.asm["ttir"]
    assert not guard_compiler.needs_other_programs(twin)


@triton.jit
def waiting(FLAG):
    while tl.load(FLAG) != tl.program_id(0):
        pass


@pytest.mark.slow
def test_a_program_that_may_wait_never_runs_alone(twins):
    waiting[(2,)](torch.zeros(1).int())

    assert guard_compiler.needs_other_programs(twins[0])
    assert twins[0].metadata.num_warps == 4  # with more, fewer programs fit on the card
    # The flag's guard asks whether there has been a fault, and so does the loop, to end after one.
    assert len(re.findall(r"isVolatile = true.*<i64>", twins[0].asm["ttir"])) == 2


@triton.jit
def unused_load(X):
    tl.load(X + tl.arange(0, 512))


@pytest.mark.slow
def test_each_lane_is_checked_once_even_if_its_value_is_unused(twins):
    unused_load[(2,)](torch.zeros(1), num_warps=8)

    assert twins[0].asm["ptx"].count("call.uni") == 512 // (8 * 32)
    assert not guard_compiler.needs_other_programs(twins[0])


@triton.jit
def one_for_each_thread(X):
    tl.store(X + tl.arange(0, tl.extra.cuda.num_threads()), 1)


@pytest.mark.slow
def test_a_kernel_is_told_of_its_own_warps_and_not_its_twin_s(twins):
    for warps in (2, 4):
        one_for_each_thread[(1,)](torch.zeros(1), num_warps=warps)

    assert [twin.metadata.num_warps for twin in twins] == [8, 8]
    assert [re.findall(r"end = (\d+)", twin.asm["ttir"]) for twin in twins] == [["64"], ["128"]]


@pytest.mark.slow
def test_a_kernel_whose_text_we_cannot_see_keeps_its_warps(twins):
    def stub():
        pass

    stub.__signature__ = waiting.signature
    generated = triton.JITFunction(stub)
    generated._unsafe_update_src(waiting.src)

    generated[(2,)](torch.zeros(1).int())

    assert twins[0].metadata.num_warps == 4


@triton.jit
def squared(X):
    tile = X + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tl.store(tile, tl.dot(tl.load(tile), tl.load(tile)))


@pytest.mark.slow
def test_only_the_twin_does_without_wgmma(twins):
    x = torch.zeros(64, 64, dtype=torch.bfloat16)

    squared[(1,)](x)

    assert "mma.sync" in twins[0].asm["ptx"] and "wgmma" not in twins[0].asm["ptx"]
    assert "wgmma" in squared.warmup(x, grid=(1,)).asm["ptx"]


class Overlapping:
    """Each of two programs counts itself, and sets two elements of `y`, which it loads first."""

    writes_elsewhere = False

    def __init__(self, values):
        self.count, self.y, self.values = torch.zeros(1), torch.zeros(6)[1::2], values
        self.extents = extents_of({"count": self.count, "y": self.y}, {})

    def in_turn(self, backwards):
        for program in (1, 0) if backwards else (0, 1):
            self.count += 1
            self.y[program : program + 2] = self.values[program]

    def at_once(self, extents, unlogged):
        self.in_turn(backwards=False)
        assert extents[1].owned.tolist() == [1, 0, 0, 0, 1]
        return Violation(STORE if LOAD in unlogged else LOAD, 0, [0, 0, 0])


@pytest.mark.parametrize(("late", "middle"), [(EVERY_SITE, 1), (STORE, 1), (LOAD, 2), (NO_SITE, 2)])
def test_only_the_late_store_leaves_the_other_order_s_results(late, middle):
    launch = Overlapping([1, 2])

    _, clashes = turns.run(launch, launch.extents, late)

    assert (launch.y.tolist(), launch.count.item()) == ([1, middle, 2], 2)
    found = [(clash.site, clash.argument, clash.element) for clash in clashes]
    assert found == ([] if late == NO_SITE else [(STORE, "y", 2)])


def test_equal_values_do_not_clash_and_autograd_sees_no_write():
    launch = Overlapping([3, 3])
    unwritten = torch.ones(2)
    extents = extents_of({"count": launch.count, "y": launch.y, "saved": unwritten}, {})

    assert turns.run(launch, extents, EVERY_SITE) == (None, [])
    assert unwritten._version == 0


def test_a_launch_that_cannot_be_undone_runs_once():
    launch = Overlapping([1, 2])
    launch.writes_elsewhere = True

    assert turns.run(launch, launch.extents, EVERY_SITE) == (None, [])
    assert launch.y.tolist() == [1, 2, 2]


@triton.jit
def first_of_block(X, BLOCK: tl.constexpr):
    tl.store(X, BLOCK)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("block", "options", "warps"),
    [
        (2**14, {}, 8),
        (2**4, {"num_warps": 2}, 8),
        (2**4, {"num_warps": 16}, 16),
        (2**15, {}, 32),
        (2**17, {"num_warps": 8}, 32),
        (2**17, {"num_warps": 1}, 1),
        (2**17, {"num_warps": 8, "maxnreg": 128}, 8),
    ],
)
def test_a_twin_gets_more_warps_where_it_can(twins, block, options, warps):
    first_of_block[(1,)](torch.zeros(1), block, **options)

    assert twins[0].metadata.num_warps == warps
