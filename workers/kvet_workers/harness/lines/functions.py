"""A function that a run went through: its lines that ran, and what its names held."""

import ast
import inspect
import pickle
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType
from typing import Any, Literal

from triton.runtime.interpreter import FunctionRewriter

from kvet_workers.harness.lines.syntax import called

Kind = Literal["mask", "integer", "float", "pointer", "block pointer", "tensor", "strided tensor"]


@dataclass
class Variable:
    kind: Kind
    shape: tuple[int, ...]
    numbers: list[float] = field(default_factory=list)  # of a scalar, at the end of each call


@dataclass(eq=False)
class Function:
    code: CodeType  # as its author wrote it
    running: Any  # the function that is called: of a Triton one, the interpreter's rewriting
    is_host: bool = False
    lines: set[int] = field(default_factory=set)
    variables: dict[str, Variable] = field(default_factory=dict)
    launches: set[int] = field(default_factory=set)  # counted from the start of the run

    @property
    def filename(self) -> str:
        return self.code.co_filename

    @cached_property
    def tree(self) -> ast.FunctionDef:
        lines, first = inspect.getsourcelines(self.code)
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

    @cached_property
    def bounded(self) -> set[str]:
        """The names that are compared with anything."""
        comparisons = (node for node in ast.walk(self.tree) if isinstance(node, ast.Compare))
        return {name.id for comparison in comparisons for name in _names(comparison)}

    @cached_property
    def loop_steps(self) -> set[str]:
        """As `BLOCK` is in `range(0, N, BLOCK)` and in `range(tl.cdiv(N, BLOCK))`."""
        loops = (node.iter for node in ast.walk(self.tree) if isinstance(node, ast.For))
        calls = (node for loop in loops for node in ast.walk(loop) if isinstance(node, ast.Call))
        steps = (step for call in calls for step in call.args[1 if called(call) == "cdiv" else 2 :])
        return {name.id for step in steps for name in _names(step)}

    @cached_property
    def turned(self) -> dict[str, str]:
        """Expressions such as `rows[:, None]`, and the name in each."""
        return {
            ast.unparse(node): node.value.id
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name)
        }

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

    def text(self, around: ast.AST, old: ast.AST, new: ast.AST) -> str:
        """Of `around`, with `new` in place of `old`."""
        with _replaced(self.parents[old], old, new):
            return ast.unparse(new if around is old else around)

    @contextmanager
    def changed(self, old: ast.AST, new: ast.AST) -> Iterator[None]:
        """It runs with `new` in place of `old`."""
        before, self.running.__code__ = self.running.__code__, self._compiled(old, new)
        try:
            yield
        finally:
            self.running.__code__ = before

    def _compiled(self, old: ast.AST, new: ast.AST) -> CodeType:
        """Only the edited statement is rewritten anew: the rest would cost more than the run."""
        statement, (module, twins) = old, self._runnable
        while not isinstance(statement, ast.stmt):
            statement = self.parents[statement]
        placed = new if new in self.parents else ast.copy_location(new, old)
        with _replaced(self.parents[old], old, placed):
            [edited] = self._rewritten(_copied(placed if old is statement else statement)).body
        with _replaced(twins[self.parents[statement]], twins[statement], edited):
            code: CodeType = compile(module, self.filename, "exec")
        for _ in range(2 if self.is_host else 1):
            code = [each for each in code.co_consts if isinstance(each, CodeType)][-1]
        return code

    @cached_property
    def _runnable(self) -> tuple[ast.Module, dict[ast.AST, ast.AST]]:
        """The function as it is compiled, and there the twin of each of its nodes."""
        twin = _copied(self.tree)
        twins = dict(zip(ast.walk(self.tree), ast.walk(twin), strict=True))
        if not self.is_host:
            return self._rewritten(twin), twins
        # A closure's variables must stay free, so it lies in a function that has them.
        module = ast.parse(f"def outer({', '.join(self.code.co_freevars)}): pass")
        vars(module.body[0])["body"] = [twin]
        return module, twins

    def _rewritten(self, statement: ast.stmt) -> ast.Module:
        module = ast.Module([statement], [])
        module = module if self.is_host else FunctionRewriter.ast_transformer.visit(module)
        return ast.fix_missing_locations(module)


def _copied(node: Any) -> Any:
    return pickle.loads(pickle.dumps(node))  # much quicker than `deepcopy`


@contextmanager
def _replaced(parent: ast.AST, old: ast.AST, new: ast.AST) -> Iterator[None]:
    _replace(parent, old, new)
    try:
        yield
    finally:
        _replace(parent, new, old)


def _names(tree: ast.AST, context: type = ast.expr_context) -> Iterator[ast.Name]:
    return (n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, context))


def _replace(parent: ast.AST, old: ast.AST, new: ast.AST) -> None:
    for name, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, name, new)
        elif isinstance(value, list):
            value[:] = [new if each is old else each for each in value]
