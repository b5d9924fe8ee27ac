"""The Triton functions that a run went through: their lines that ran, and what their names held."""

import ast
import inspect
import pickle
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType, FrameType
from typing import Any, Literal

import triton.language as tl
from triton.runtime.interpreter import FunctionRewriter

from kvet_workers.harness import places
from kvet_workers.harness.hooks.launches import interpreter_in_charge
from kvet_workers.harness.hooks.patching import patched

Kind = Literal["mask", "integer", "float", "pointer", "block pointer"]


@dataclass
class Variable:
    kind: Kind
    shape: tuple[int, ...]
    numbers: list[float] = field(default_factory=list)  # of a scalar, at the end of each call


@dataclass(eq=False)
class Function:
    plain: Any
    prepared: Any  # what the interpreter calls in its place
    lines: set[int] = field(default_factory=set)
    variables: dict[str, Variable] = field(default_factory=dict)
    launches: set[int] = field(default_factory=set)  # counted from the start of the run

    @property
    def filename(self) -> str:
        return str(self.plain.__code__.co_filename)

    @cached_property
    def tree(self) -> ast.FunctionDef:
        lines, first = inspect.getsourcelines(self.plain)
        module = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
        return next(node for node in module.body if isinstance(node, ast.FunctionDef))

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def parameters(self) -> list[str]:
        return [arg.arg for arg in (*self.tree.args.args, *self.tree.args.kwonlyargs)]

    @cached_property
    def uses(self) -> Counter[str]:
        return Counter(name.id for name in _names(self.tree, ast.Load))

    @cached_property
    def assigned(self) -> dict[str, int]:
        """The first line that assigns each name."""
        names = sorted(_names(self.tree, ast.Store), key=lambda name: -name.lineno)
        return {name.id: name.lineno for name in names}

    @cached_property
    def statements(self) -> dict[ast.stmt, list[ast.expr]]:
        """Those that ran, each with its own expressions and not its body's."""
        found = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.stmt) and node is not self.tree:
                own = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
                last = max((part.end_lineno or 0 for part in own), default=0)
                if self.lines & set(range(node.lineno, last + 1)):
                    found[node] = own
        return dict(sorted(found.items(), key=lambda item: item[0].lineno))

    def holds(self, filename: str, line: int) -> bool:
        return filename == self.filename and self.tree.lineno <= line <= (self.tree.end_lineno or 0)

    def statement_at(self, line: int) -> ast.stmt | None:
        return next((each for each in reversed(self.statements) if each.lineno <= line), None)

    def made_from(self, name: str) -> set[str]:
        """The names in the statement that first assigns it."""
        statement = self.statement_at(self.assigned[name])
        return {each.id for each in _names(statement)} if statement else set()

    def feeding(self, line: int) -> set[ast.stmt]:
        """The statement at `line`, and those that its values, or its running at all, depend on."""
        found: set[ast.stmt] = set()
        waiting = list(filter(None, [self.statement_at(line)]))
        makers: dict[str, list[ast.stmt]] = {}
        for statement, parts in self.statements.items():
            for name in (name for part in parts for name in _names(part, ast.Store)):
                makers.setdefault(name.id, []).append(statement)
        while waiting:
            if (statement := waiting.pop()) not in found:
                found.add(statement)
                names = [name for part in self.statements[statement] for name in _names(part)]
                waiting += [maker for name in names for maker in makers.get(name.id, [])]
                outer = self.parents[statement]
                waiting += (
                    [outer] if isinstance(outer, ast.stmt) and outer in self.statements else []
                )
        return found

    @contextmanager
    def changed(self, old: ast.AST, new: ast.AST) -> Iterator[None]:
        """The interpreter runs it with `new` in place of `old`."""
        parent, code = self.parents[old], self.prepared.__code__
        _replace(parent, old, ast.copy_location(new, old) if new not in self.parents else new)
        try:
            module = pickle.loads(pickle.dumps(ast.Module([self.tree], [])))
        finally:
            _replace(parent, new, old)
        module = ast.fix_missing_locations(FunctionRewriter.ast_transformer.visit(module))
        made = compile(module, self.filename, "exec").co_consts
        self.prepared.__code__ = next(
            each for each in made if isinstance(each, CodeType) and each.co_name == code.co_name
        )
        try:
            yield
        finally:
            self.prepared.__code__ = code


@contextmanager
def noted(functions: list[Function], launch: Callable[[], int]) -> Iterator[None]:
    """Adds to `functions` those of the candidate that run in this block."""
    interpreter = interpreter_in_charge()
    prepare, by_code = interpreter._prepared, dict[CodeType, Function]()

    def prepared(plain: Any) -> Any:
        made = prepare(plain)
        if made.__code__ not in by_code and places.short_name(plain.__code__.co_filename):
            functions.append(by_code.setdefault(made.__code__, Function(plain, made)))
        return made

    def on_call(frame: FrameType, _event: str, _arg: Any) -> Any:
        if frame.f_code not in by_code:
            return None
        by_code[frame.f_code].launches.add(launch())
        return within

    def within(frame: FrameType, event: str, _arg: Any) -> Any:
        function = by_code[frame.f_code]
        function.lines.add(frame.f_lineno)
        for name, value in frame.f_locals.items() if event == "return" else ():
            if now := _variable(value):
                known = function.variables.get(name)
                now.numbers[:0] = known.numbers[:16] if known else []
                function.variables[name] = now
        return within

    before = sys.gettrace()
    with patched(interpreter, _prepared=prepared):
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(before)


def _variable(value: Any) -> Variable | None:
    value = value.value if isinstance(value, tl.constexpr) else value
    if type(value) in (int, float):
        return Variable("integer" if type(value) is int else "float", (), [value])
    if not isinstance(value, tl.tensor):
        return None
    if hasattr(value.handle, "block_shape"):
        return Variable("block pointer", tuple(map(int, value.handle.block_shape)))
    dtype, shape = value.dtype, tuple(map(int, value.shape))
    if dtype.is_ptr():
        return Variable("pointer", shape)
    kind: Kind = "mask" if dtype.is_bool() else "integer" if dtype.is_int() else "float"
    return Variable(kind, shape, [] if shape else value.handle.data.ravel().tolist())


def _names(tree: ast.AST, context: type = ast.expr_context) -> Iterator[ast.Name]:
    return (n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, context))


def _replace(parent: ast.AST, old: ast.AST, new: ast.AST) -> None:
    for name, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, name, new)
        elif isinstance(value, list):
            value[:] = [new if each is old else each for each in value]
