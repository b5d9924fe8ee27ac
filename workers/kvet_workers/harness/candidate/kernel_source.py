"""Reads the source of a kernel and of its launch, to say which names make up an address."""

import ast
import linecache
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from kvet_workers.harness import places
from kvet_workers.harness.hooks.launches import Launch, helpers_of
from kvet_workers.harness.places import Place


def store_to(kernel: Any, pointers: Sequence[str], constants: Mapping[str, Any]) -> Place | None:
    """The last store or atomic in `kernel` whose address comes from one of `pointers`, but for
    those in branches that `constants` rule out."""
    lines = _accesses(kernel, ("store", "atomic_", "scatter"), pointers, constants)
    return places.place(kernel.__code__.co_filename, max(lines)) if lines else None


def load_from(kernel: Any, pointers: Sequence[str], constants: Mapping[str, Any]) -> Place | None:
    """Likewise, the first load."""
    lines = _accesses(kernel, ("load",), pointers, constants)
    return places.place(kernel.__code__.co_filename, min(lines)) if lines else None


def address_parts(kernel: Any, pointer: str, line: int) -> set[str]:
    """The names that flow into the address used at `line`, which comes from `pointer`."""
    body = _body(kernel)
    uses = [(call, _sources(body, _address(call))) for call in _calls(body) if call.lineno == line]
    if not any(pointer in names for _, names in uses):  # it lies in a helper, then
        uses = [
            (call, _sources(body, call.args))
            for call in _calls(body)
            if any(pointer in _names([arg]) for arg in call.args)
        ]
    return {name for _, names in uses if pointer in names for name in names}


def lacks_mask(kernel: Any, line: int) -> bool:
    """Whether the accesses at `line` have neither a mask nor a boundary check."""
    unmasked = {"load": 1, "store": 2}
    accesses = [c for c in _calls(_body(kernel)) if c.lineno == line and _name(c) in unmasked]
    return bool(accesses) and all(
        len(call.args) <= unmasked[_name(call)]
        and not any(keyword.arg in ("mask", "boundary_check") for keyword in call.keywords)
        for call in accesses
    )


def may_wait(launch: Launch) -> bool:
    """Whether its code has a `while` or a poll, with which one program can wait for another."""
    return _uses(launch, "while", "atomic_poll")


def has_assembly(launch: Launch) -> bool:
    return _uses(launch, "inline_asm_elementwise")


def is_hidden(launch: Launch) -> bool:
    """Whether its function is only a stub, in place of which Triton compiles a given text."""
    names = launch.kernel.arg_names
    return bool(tuple(names) != launch.kernel.fn.__code__.co_varnames[: len(names)])


@cache
def statement_at(filename: str, line: int) -> range:
    """The lines of the innermost statement that holds this one."""
    statements = (node for node in ast.walk(_parsed(filename)) if isinstance(node, ast.stmt))
    spans = (range(node.lineno, (node.end_lineno or 0) + 1) for node in statements)
    return min((span for span in spans if line in span), key=len, default=range(2**22))


@cache
def drops_atomic(filename: str, line: int) -> bool:
    """Whether the statement at this line is one atomic, whose result is thrown away."""
    lines = statement_at(filename, line)
    for node in ast.walk(_parsed(filename)):
        if isinstance(node, ast.Expr) and node.lineno == lines.start:
            return [call for call in _calls(node) if "atomic_" in _name(call)] == [node.value]
    return False


def descriptor_of(kernel: Any, pointer: str) -> Place | None:
    """Where `kernel` makes its only descriptor of `pointer`."""
    body = _body(kernel)
    lines = [
        call.lineno
        for call in _calls(body)
        if _name(call) == "make_tensor_descriptor" and pointer in _sources(body, _address(call))
    ]
    return places.place(kernel.__code__.co_filename, lines[0]) if len(lines) == 1 else None


def launch_expressions(caller: tuple[str, int] | None, parameters: Sequence[str]) -> dict[str, str]:
    """What the launch at (filename, line) passes for each parameter, as its author wrote it."""
    for call in _calls(_parsed(caller[0])) if caller else []:
        spans_line = caller and call.lineno <= caller[1] <= (call.end_lineno or 0)
        if spans_line and isinstance(call.func, ast.Subscript):
            written = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            for parameter, arg in zip(parameters, call.args, strict=False):
                if isinstance(arg, ast.Starred):
                    break
                written[parameter] = arg
            return {name: ast.unparse(value) for name, value in written.items()}
    return {}


def _accesses(
    kernel: Any, kinds: tuple[str, ...], pointers: Sequence[str], constants: Mapping[str, Any]
) -> list[int]:
    body = _body(kernel)
    dead = set(_ruled_out(body, constants))
    return [
        call.lineno
        for call in _calls(body)
        if _name(call).startswith(kinds)
        and call not in dead
        and _sources(body, _address(call)) & set(pointers)
    ]


def _uses(launch: Launch, *words: str) -> bool:
    functions = (launch.kernel.fn, *helpers_of(launch))
    return any(word in _words(_body(function)) for function in functions for word in words)


@cache
def _words(body: ast.AST) -> set[str]:
    """The names of what it calls, and `while` if it has one."""
    loops = {"while" for node in ast.walk(body) if isinstance(node, ast.While)}
    return loops | set(map(_name, _calls(body)))


@cache
def _parsed(filename: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(filename)))
    except SyntaxError:
        return ast.Module([], [])


def _body(kernel: Any) -> ast.AST:
    code = kernel.__code__
    return _definition(code.co_filename, code.co_name, code.co_firstlineno)


@cache
def _definition(filename: str, name: str, line: int) -> ast.AST:
    for node in ast.walk(_parsed(filename)):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            if first == line:
                return node
    return ast.Module([], [])


def _ruled_out(body: ast.AST, constants: Mapping[str, Any]) -> Iterator[ast.Call]:
    stored = {
        n.id for n in ast.walk(body) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    }
    known = {name: value for name, value in constants.items() if name not in stored}
    for node in ast.walk(body):
        if isinstance(node, ast.If):
            with suppress(Exception):  # the test needs more than the constants
                test = compile(ast.Expression(node.test), "<if>", "eval")
                untaken = node.orelse if eval(test, {"__builtins__": {}}, known) else node.body
                yield from _calls(ast.Module(untaken, []))


def _calls(tree: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _address(call: ast.Call) -> list[ast.expr]:
    """The pointer or the descriptor, which is the first argument or else owns the method."""
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    named = [word.value for word in call.keywords if word.arg in ("pointer", "base", "desc")]
    first = call.args[:1] or named
    is_offsets = any(isinstance(arg, ast.List | ast.Tuple) for arg in first)
    return owner if is_offsets or _name(call) == "scatter" else owner + first


def _names(expressions: Sequence[ast.AST]) -> set[str]:
    """Comparisons make masks and loads make values, so neither is part of an address."""
    names, waiting = set(), list(expressions)
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and node.attr in ("shape", "dtype", "block_shape"):
            continue
        elif not isinstance(node, ast.Compare) and not (
            isinstance(node, ast.Call) and _name(node) == "load"
        ):
            waiting += ast.iter_child_nodes(node)
    return names


def _sources(body: ast.AST, expressions: Sequence[ast.AST]) -> set[str]:
    """The names in `expressions`, and those that any assignment makes them from."""
    names, count = _names(expressions), 0
    while len(names) > count:
        count = len(names)
        names |= {name for targets, values in _flows(body) if targets & names for name in values}
    return names


@cache
def _flows(body: ast.AST) -> list[tuple[set[str], set[str]]]:
    """For each assignment, the names that it sets and those that it reads."""
    flows = []
    for node in ast.walk(body):
        if isinstance(node, ast.Assign):
            flows.append((_names(node.targets), _names([node.value])))
        elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
            flows.append((_names([node.target]), _names([node.value])))
    return flows
