# mypy: allow-untyped-defs, allow-untyped-decorators, allow-untyped-calls
"""The part of the bounds guard that runs on the GPU, and the table of int64 that it works on."""

import triton
import triton.language as tl

from kvet_workers.harness.bounds import model

KERNEL_NAME = "kvet_guarded"
# The table is the guarded kernel's first parameter. Helpers are inlined into the kernel, so they
# can read it by name, and no address has to be compiled in.
_READ_TABLE = tl.constexpr(f"ld.param.u64 $0, [{KERNEL_NAME}_param_0];")

TAG_SHIFT = tl.constexpr(model.TAG_SHIFT)
ADDRESS_BITS = tl.constexpr(model.ADDRESS_BITS)
EVERY_SITE = tl.constexpr(model.EVERY_SITE)
NOTHING = tl.constexpr(2**63 - 1)

SCRATCH = tl.constexpr(0)
LOWEST_PROGRAM = tl.constexpr(2)
LOGGED = tl.constexpr(3)
POISON = tl.constexpr(4)
# By tag: start address, size in bytes, address of the map of owned elements, log2 of their size.
EXTENTS, TAGS = tl.constexpr(8), tl.constexpr(128)
SITE_SLOTS = tl.constexpr(509)
UNFOLLOWED = tl.constexpr(EXTENTS.value + 4 * TAGS.value)
UNPADDED = tl.constexpr(UNFOLLOWED.value + SITE_SLOTS.value)
# Each entry: site, tagged pointer, and the program's z, y and x.
LOG, LOG_ENTRIES = tl.constexpr(UNPADDED.value + SITE_SLOTS.value), tl.constexpr(8192)
LENGTH = LOG.value + 5 * LOG_ENTRIES.value


@triton.jit
def _table():
    address = tl.inline_asm_elementwise(_READ_TABLE, "=l", [], tl.int64, True, 1)
    return address.to(tl.pointer_type(tl.int64))


@triton.jit
def tag(pointer, TAG: tl.constexpr):
    return (pointer.to(tl.int64) | (TAG << TAG_SHIFT)).to(pointer.dtype)


@triton.jit
def untag(pointer):
    return (pointer.to(tl.int64) & ADDRESS_BITS).to(pointer.dtype)


@triton.jit
def admit(pointer, mask, site, WIDTH: tl.constexpr, GAPS: tl.constexpr):
    """The pointer without its tag, and the mask without the lanes that lie outside."""
    table = _table()
    tagged = pointer.to(tl.int64)
    origin = (tagged >> TAG_SHIFT).to(tl.int32)
    extent = table + EXTENTS + 4 * (origin & (TAGS - 1))
    offset = (tagged & ADDRESS_BITS) - tl.load(extent)
    allowed = mask & (offset >= 0) & (offset + WIDTH <= tl.load(extent + 1))
    if GAPS:
        owned = tl.load(extent + 2)
        element = (owned + (offset >> tl.load(extent + 3))).to(tl.pointer_type(tl.int8))
        allowed &= tl.load(element, mask=allowed & (owned != 0), other=1) != 0
    notable = tl.where(allowed & (origin == 0), NOTHING - 1, NOTHING)
    worst = tl.where(mask & ~allowed, tagged, notable)
    if len(worst.shape) > 0:
        worst = tl.min(worst)
    if worst != NOTHING:
        _record(table, site, worst)
    return untag(pointer), allowed


@triton.jit
def _record(table, site, worst):
    if worst == NOTHING - 1:
        tl.store(table + UNFOLLOWED + site % SITE_SLOTS, site)
    else:
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        program = x + tl.num_programs(0).to(tl.int64) * (y + tl.num_programs(1) * z.to(tl.int64))
        # Only a program's first fault can lower this, so the lowest program's first is logged.
        if program < tl.atomic_min(table + LOWEST_PROGRAM, program):
            entry = table + LOG + 5 * (tl.atomic_add(table + LOGGED, 1) % LOG_ENTRIES)
            tl.store(entry, site)
            tl.store(entry + 1, worst)
            tl.store(entry + 2, z)
            tl.store(entry + 3, y)
            tl.store(entry + 4, x)


@triton.jit
def unfollowed(pointer, site):
    tl.store(_table() + UNFOLLOWED + site % SITE_SLOTS, site)
    return untag(pointer)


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
