"""Compiles a twin of a kernel with the guard around each of its accesses."""

import ast
import copy
import hashlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import triton.language as tl
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler.code_generator import CodeGenerator
from triton.language.semantic import TritonSemantic
from triton.runtime.jit import JITFunction

from kvet_workers.harness import places
from kvet_workers.harness.bounds import (
    block_pointers,
    descriptors,
    guard_device,
    guard_ptx,
    guard_table,
    model,
)
from kvet_workers.harness.bounds.block_pointers import BlockPointer
from kvet_workers.harness.bounds.descriptors import Descriptor
from kvet_workers.harness.bounds.model import Site
from kvet_workers.harness.hooks.patching import added, default_variables, patched

# Each tagged argument's name, and its padding if it is a descriptor.
Tags = tuple[tuple[str, str | None], ...]

_TABLE = "kvet_table"
# ptxas miscompiles some uses of Hopper's matrix instruction, so that a twin might crash where its
# kernel does not. The older instruction changes no address.
_NO_WGMMA = {"DISABLE_MMA_V3": "1"}
_ATOMICS = [f"atomic_{name}" for name in ("add", "max", "min", "and", "or", "xor")]
# What may handle a pointer. Anything else, such as inline assembly, would trip over its tag.
_KNOWN_OPS = re.compile(
    r"(scf|cf|ub)\.|arith\.select|tt\.(func|call|return|addptr|splat|broadcast|expand_dims|reshape"
    r"|trans|bitcast|ptr_to_int|int_to_ptr|load|store|atomic_rmw|atomic_cas)\b"
)
# A loop that may wait, or assembly that may wait or ask for the program's real id.
_BETWEEN_PROGRAMS = re.compile(r"scf\.while|pure = false|%n?ctaid|%n?clusterid|%smid")


@cache
def twin_of(kernel: Any, filename: str, tags: Tags, warps: int) -> Any:
    """The kernel with the table as its first parameter.

    Its source ends in a comment that holds all that shapes the guard. That keeps its binaries
    apart from the plain kernel's in Triton's cache.
    """
    original = kernel.fn
    function = types.FunctionType(
        original.__code__, original.__globals__, None, original.__defaults__, original.__closure__
    )
    table = inspect.Parameter(_TABLE, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = kernel.signature.replace(parameters=[table, *kernel.signature.parameters.values()])
    vars(function)["__signature__"] = signature
    twin = JITFunction(function, debug=kernel.debug, repr=lambda _: guard_device.KERNEL_NAME)
    for position, parameter in enumerate(kernel.params, 1):
        twin.params[position] = copy.copy(parameter)
        twin.params[position].num = position
        # It changes no address, so aligned and ragged cases can share a twin.
        twin.params[position].do_not_specialize_on_alignment = not parameter.is_constexpr
    source = kernel.src.replace("(", f"({_TABLE}, ", 1)
    shaping = places.short_name(filename), tags, warps, _version()
    twin._unsafe_update_src(f"{source}\n# {shaping}\n")
    return twin


@lru_cache(256)  # a program may launch it in every step
def unknown_pointer_use(compiled: Any) -> str | None:
    for line in compiled.asm["ttir"].splitlines():
        op = re.match(r'\s*(?:%[^=]*= )?"?([a-z_]+\.[\w.]+)', line)
        if op and "!tt.ptr" in line and not _KNOWN_OPS.match(op[1]):
            return op[1]
    return None


@lru_cache(256)
def needs_other_programs(compiled: Any) -> bool:
    """Whether a program that runs alone might hang, or go wrong."""
    lines = compiled.asm["ttir"].splitlines()
    own = (line for line in lines if guard_device.TABLE_PARAMETER not in line)
    return any(map(_BETWEEN_PROGRAMS.search, own))


@contextmanager
def guarding(tags: Tags, warps: int) -> Iterator[None]:
    """While this is on, Triton's front end emits the guard.

    A kernel that asks for its number of warps is told `warps`, however many its twin has.
    """
    emitter = _Emitter(tags)
    methods: dict[str, Callable[..., Any]] = {
        "load": emitter.load,
        "store": emitter.store,
        "cast": emitter.cast,
        "atomic_cas": emitter.atomic_cas,
        **dict.fromkeys([*_ATOMICS, "atomic_xchg"], emitter.atomic),
        "program_id": partial(emitter.about_grid, guard_device.program_id),
        "num_programs": partial(emitter.about_grid, guard_device.num_programs),
    }
    through_descriptor: dict[str, tuple[str, Callable[..., Any]]] = {
        "load": ("load", emitter.load_tile),
        "gather": ("load", emitter.gather),
        "store": ("store", emitter.store_tile),
        "scatter": ("store", emitter.scatter),
        **{name: ("atomic", partial(emitter.update_tile, name)) for name in _ATOMICS},
    }
    for name, (operation, method) in through_descriptor.items():
        methods[f"descriptor_{name}"] = partial(emitter.if_followed, operation, method)
    replacements = {name: emitter.replacing(name, method) for name, method in methods.items()}
    replacements["make_tensor_descriptor"] = descriptors.make
    if hasattr(TritonSemantic, "make_block_ptr"):
        replacements |= {"make_block_ptr": block_pointers.make, "advance": block_pointers.advance}
    visit_body = CodeGenerator.visit_compound_statement

    make_range = tl.range.__init__

    def unpipelined(loop: Any, *args: Any, **kwargs: Any) -> None:
        # Pipelining changes no address, and would multiply the guard's code.
        make_range(loop, *args, **kwargs)
        loop.num_stages, loop.warp_specialize = 1, False

    def visit(generator: Any, statements: Any) -> Any:
        emitter.generators.append(generator)
        try:
            if len(emitter.generators) == 1:
                generator.builder.options = replace(generator.builder.options, num_warps=warps)
                emitter.tag_arguments()
            return visit_body(generator, statements)
        finally:
            emitter.generators.pop()

    visit_loop = CodeGenerator.visit_While

    def visit_ending(generator: Any, loop: ast.While) -> Any:
        ending = copy.copy(loop)
        ending.test = _UntilFault(loop.test)
        return visit_loop(generator, ending)

    make_ptx = CUDABackend.make_ptx

    def with_subroutine(*args: Any) -> str:
        head, last_line, rest = make_ptx(*args).partition(".address_size 64\n")
        return f"{head}{last_line}{guard_ptx.SUBROUTINE}{rest}"

    with (
        patched(CUDABackend, make_ptx=with_subroutine),
        patched(TritonSemantic, **replacements),
        patched(CodeGenerator, visit_compound_statement=visit, visit_While=visit_ending),
        added(CodeGenerator, visit__UntilFault=lambda _, test: emitter.until_fault(test)),
        patched(tl.range, __init__=unpipelined),
        default_variables(_NO_WGMMA),
    ):
        yield


@cache
def _version() -> str:
    modules = [model, guard_device, guard_ptx, guard_table, block_pointers, descriptors]
    modules.append(sys.modules[__name__])
    sources = "".join(inspect.getsource(module) for module in modules)
    return hashlib.sha256(sources.encode()).hexdigest()


class _UntilFault(ast.expr):
    """A loop's test. One that seeks a value past its tensor's end would never find it."""

    def __init__(self, test: ast.expr) -> None:
        self.test = test


class _Emitter:
    """Each method gets Triton's own as `plain`, bound to the semantic at work."""

    def __init__(self, tags: Tags) -> None:
        self.generators: list[Any] = []
        self._tags, self._busy = tags, False

    def replacing(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        original = getattr(TritonSemantic, name)

        def replacement(semantic: Any, *args: Any, **kwargs: Any) -> Any:
            plain = types.MethodType(original, semantic)
            if self._busy or not self.generators:
                return plain(*args, **kwargs)
            with patched(self, _busy=True):  # the guard's own accesses are not guarded
                return method(plain, *args, **kwargs)

        return replacement

    def tag_arguments(self) -> None:
        generator = self.generators[-1]
        with patched(self, _busy=True):
            for number, (name, padding) in enumerate(self._tags, 1):
                given, tag = generator.lscope[name], tl.constexpr(number)
                if padding:
                    base = self._call(guard_device.start_of, tag, tl.constexpr(given.dtype))
                    form = given.shape, given.strides, given.block_shape, padding
                    generator.set_value(name, descriptors.make(self._semantic, base, *form))
                else:
                    generator.set_value(name, self._call(guard_device.tag, given, tag))

    def until_fault(self, node: _UntilFault) -> Any:
        test = self.generators[-1].visit(node.test)
        test = test.condition if isinstance(test, tl.condition) else test
        with patched(self, _busy=True):
            return self._semantic.and_(test, self._call(guard_device.may_still_be_first))

    def about_grid(self, helper: Any, plain: Any, axis: int) -> Any:
        plain(axis)  # refuses an axis that is not there
        return self._call(helper, tl.constexpr(axis))

    def load(self, plain: Any, pointer: Any, mask: Any, other: Any, *rest: Any) -> Any:
        if isinstance(pointer, BlockPointer):
            pointer, mask = pointer.lanes(self._semantic, rest[0])
            fill = {"zero": 0, "nan": float("nan")}.get(rest[1])
            other = None if fill is None else self._semantic.to_tensor(fill)
        if other is None:
            unpadded = mask is not None and pointer.dtype.element_ty.is_standard_floating()
            site = self._site("load")
            other = self._call(guard_device.padding, site) if unpadded else None
        return self._kept_load(*self._admit(pointer, mask, "load"), other)

    def store(self, plain: Any, pointer: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if isinstance(pointer, BlockPointer):
            pointer, mask = pointer.lanes(self._semantic, rest[0])
            rest = ((), *rest[1:])
        value = self._call(guard_device.untag, value) if value.dtype.is_ptr() else value
        pointer, mask = self._admit(pointer, mask, "store")
        return plain(pointer, value, mask, *rest)

    def atomic(self, plain: Any, pointer: Any, value: Any, mask: Any, *rest: Any) -> Any:
        pointer, mask = self._admit(pointer, mask, "atomic")
        return plain(pointer, value, mask, *rest)

    def atomic_cas(self, plain: Any, pointer: Any, expected: Any, value: Any, *rest: Any) -> Any:
        pointer, allowed = self._admit(pointer, None, "atomic")
        old = plain(self._call(guard_device.or_scratch, pointer, allowed), expected, value, *rest)
        # A bad lane looks like success, so that a spin lock lets the kernel end.
        return self._semantic.where(allowed, old, expected)

    def cast(self, plain: Any, value: Any, dtype: Any, *rest: Any, **options: Any) -> Any:
        """An address that becomes an integer may go anywhere, so it must be the real one."""
        if value.dtype.is_ptr() and dtype.scalar.is_int():
            value = self._call(guard_device.untag, value)
        return plain(value, dtype, *rest, **options)

    def if_followed(
        self, operation: str, method: Callable[..., Any], plain: Any, descriptor: Any, *rest: Any
    ) -> Any:
        if isinstance(descriptor, Descriptor):
            return method(descriptor, *rest)
        self._call(guard_device.unfollowed, self._site(operation, True))
        return plain(descriptor, *rest)

    def load_tile(self, descriptor: Descriptor, offsets: Any, *_: Any) -> Any:
        return self._load_lanes(descriptor, descriptor.tile(self._semantic, offsets))

    def gather(self, descriptor: Descriptor, rows: Any, column: Any, *_: Any) -> Any:
        return self._load_lanes(descriptor, descriptor.rows(self._semantic, rows, column))

    def store_tile(self, descriptor: Descriptor, value: Any, offsets: Any) -> Any:
        return self._store_lanes(value, descriptor.tile(self._semantic, offsets))

    def scatter(self, descriptor: Descriptor, value: Any, rows: Any, column: Any) -> Any:
        return self._store_lanes(value, descriptor.rows(self._semantic, rows, column))

    def update_tile(self, atomic: str, descriptor: Descriptor, value: Any, offsets: Any) -> None:
        pointer, mask = self._admit(*descriptor.tile(self._semantic, offsets), "atomic", True)
        getattr(self._semantic, atomic)(pointer, value, mask, "relaxed", "gpu")

    def _load_lanes(self, descriptor: Descriptor, lanes: tuple[Any, Any]) -> Any:
        pointer, mask = self._admit(*lanes, "load", True)
        return self._kept_load(pointer, mask, descriptor.filling(self._semantic))

    def _kept_load(self, pointer: Any, mask: Any, other: Any) -> Any:
        """Were it dropped as unused, its check would go with it."""
        return tl.load(pointer, mask, other, volatile=True, _semantic=self._semantic)

    def _store_lanes(self, value: Any, lanes: tuple[Any, Any]) -> Any:
        pointer, mask = self._admit(*lanes, "store", True)
        return tl.store(pointer, value, mask, _semantic=self._semantic)

    @property
    def _semantic(self) -> Any:
        return self.generators[-1].semantic

    def _call(self, helper: Any, *args: Any) -> Any:
        return self.generators[-1].call_JitFunction(helper, list(args), {})

    def _site(self, operation: str, through_descriptor: bool = False) -> Any:
        generator = self.generators[-1]
        line = generator.begin_line + generator.cur_node.lineno
        site = Site.of(generator.file_name, line, operation, through_descriptor)
        return self._semantic.scalar_constant(int(site), tl.int64)

    def _admit(
        self, pointer: Any, mask: Any, operation: str, through_descriptor: bool = False
    ) -> tuple[Any, Any]:
        mask = self._semantic.to_tensor(True) if mask is None else mask
        pointer, mask = self._semantic.broadcast_impl_value(pointer, mask)
        width = tl.constexpr(max(pointer.dtype.element_ty.primitive_bitwidth // 8, 1))
        site = self._site(operation, through_descriptor)
        bare, allowed = self._call(guard_device.admit, pointer, mask, site, width)
        return bare, allowed
