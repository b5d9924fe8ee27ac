# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls
"""The part of the bounds guard that runs on the GPU, as Triton functions."""

import triton
import triton.language as tl

from kvet_workers.harness.bounds import guard_ptx, guard_table, model

KERNEL_NAME = "kvet_guarded"
# The table is the guarded kernel's first parameter. Helpers are inlined into the kernel, so they
# can read it by name, and no address has to be compiled in.
TABLE_PARAMETER = f"{KERNEL_NAME}_param_0"
_READ_TABLE = tl.constexpr(f"ld.param.u64 $0, [{TABLE_PARAMETER}];")

TAG_SHIFT = tl.constexpr(model.TAG_SHIFT)
ADDRESS_BITS = tl.constexpr(model.ADDRESS_BITS)
EVERY_SITE = tl.constexpr(model.EVERY_SITE)
_CALL, _CONSTRAINTS = tl.constexpr(guard_ptx.CALL), tl.constexpr(guard_ptx.CONSTRAINTS)

_PAST_ANY_GRID = tl.constexpr(2**62)

SCRATCH = tl.constexpr(guard_table.SCRATCH)
LOWEST_PLACE = tl.constexpr(guard_table.LOWEST_PLACE)
POISON = tl.constexpr(guard_table.POISON)
FIRST_PROGRAM = tl.constexpr(guard_table.FIRST_PROGRAM)
FIRST_PLACE = tl.constexpr(guard_table.FIRST_PLACE)
GRID_SCALE = tl.constexpr(guard_table.GRID_SCALE)
EXTENTS = tl.constexpr(guard_table.EXTENTS)
UNFOLLOWED = tl.constexpr(guard_table.UNFOLLOWED)
UNPADDED = tl.constexpr(guard_table.UNPADDED)
SITE_SLOTS = tl.constexpr(guard_table.SITE_SLOTS)


@triton.jit
def _table():
    address = tl.inline_asm_elementwise(_READ_TABLE, "=l", [], tl.int64, True, 1)
    return address.to(tl.pointer_type(tl.int64))


@triton.jit
def tag(pointer, TAG: tl.constexpr):
    return (pointer.to(tl.int64) | (TAG << TAG_SHIFT)).to(pointer.dtype)


@triton.jit
def start_of(TAG: tl.constexpr, DTYPE: tl.constexpr):
    """The tagged pointer to an argument that the kernel has only a descriptor of."""
    return tag(tl.load(_table() + EXTENTS + 4 * TAG).to(tl.pointer_type(DTYPE)), TAG)


@triton.jit
def program_id(AXIS: tl.constexpr):
    return tl.program_id(AXIS) + tl.load(_table() + FIRST_PROGRAM + AXIS).to(tl.int32)


@triton.jit
def num_programs(AXIS: tl.constexpr):
    return tl.num_programs(AXIS) * tl.load(_table() + GRID_SCALE + AXIS).to(tl.int32)


@triton.jit
def untag(pointer):
    return (pointer.to(tl.int64) & ADDRESS_BITS).to(pointer.dtype)


@triton.jit
def admit(pointer, mask, site, WIDTH: tl.constexpr):
    """The pointer without its tag, and the mask without the lanes that lie outside."""
    # Only a program's first bad access is logged: what it then reads may lead it anywhere.
    place = tl.where(may_still_be_first(), _place_in_launch(), _PAST_ANY_GRID)
    tl.debug_barrier()  # so that each warp has asked before any logs
    # The check is pure, or Triton would keep a copy of it for each layout that it tries. An
    # operand that is not keeps it here, inside its branch or loop.
    table = tl.inline_asm_elementwise(_READ_TABLE, "=l", [], tl.int64, False, 1)
    width = tl.full((), WIDTH, tl.int32)
    operands = [pointer.to(tl.int64), tl.where(mask, site, 0), table, place, width]
    inside = tl.inline_asm_elementwise(_CALL, _CONSTRAINTS, operands, tl.int32, True, 1)
    return untag(pointer), inside != 0


@triton.jit
def _place_in_launch():
    above = tl.program_id(1) + tl.num_programs(1) * tl.program_id(2).to(tl.int64)
    return tl.program_id(0) + tl.num_programs(0).to(tl.int64) * above


@triton.jit
def may_still_be_first():
    """Whether a fault that this program makes from now on could be the one that is reported."""
    tl.debug_barrier()  # so that each warp sees the others' faults
    table = _table()
    place = _place_in_launch() + tl.load(table + FIRST_PLACE)
    return place < tl.load(table + LOWEST_PLACE, volatile=True)


@triton.jit
def unfollowed(site):
    tl.store(_table() + UNFOLLOWED + site % SITE_SLOTS, site)


@triton.jit
def padding(site):
    """What the masked lanes of a load without `other=` read."""
    table = _table()
    tl.store(table + UNPADDED + site % SITE_SLOTS, site)
    poison = tl.load(table + POISON)
    return tl.where((poison == EVERY_SITE) | (poison == site), float("nan"), 0.0)


@triton.jit
def or_scratch(pointer, allowed):
    """For accesses that take no mask: bad lanes go to a word of the table."""
    scratch = (_table() + SCRATCH).to(tl.int64)
    return tl.where(allowed, pointer.to(tl.int64), scratch).to(pointer.dtype)
