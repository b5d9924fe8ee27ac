"""Cases by description: what suites are written in, and what shrinking changes."""

import math
from dataclasses import dataclass, field, replace

from kvet_schemas.cases import OPEN_SIZE, Case, Dims, GradCase, TensorCase, complete
from kvet_schemas.layouts import Layout, arrange
from kvet_schemas.modes import MODES
from kvet_schemas.names import FLOAT_DTYPES, FloatName, Scalar, ValuesName
from kvet_schemas.ops import GRAD, LEADING, OpSpec

_LARGE = 2**14


@dataclass(frozen=True)
class Recipe:
    """`layouts` and `values` are by input or GRAD. Whatever is not mentioned is plain."""

    dims: Dims
    dtype: FloatName
    dtypes: dict[str, FloatName] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)
    values: dict[str, ValuesName] = field(default_factory=dict)
    scalars: dict[str, Scalar] = field(default_factory=dict)
    frozen: frozenset[str] = frozenset()
    absent: frozenset[str] = frozenset()
    autocast: FloatName | None = None

    def case(self, op: OpSpec) -> Case:
        inputs: dict[str, TensorCase | None] = {
            name: TensorCase(
                dtype=self.dtypes.get(name),
                layout=self.layouts.get(name),
                values=self.values.get(name, "normal"),
                requires_grad=name not in self.frozen,
            )
            for name in op.table
        }
        grad = GradCase(
            layout=self.layouts.get(GRAD, "contiguous"), values=self.values.get(GRAD, "normal")
        )
        inputs |= dict.fromkeys(self.absent)
        described = Case(
            dtype=self.dtype, dims=self.dims, scalars=self.scalars, inputs=inputs, grad=grad,
            autocast=self.autocast,
        )  # fmt: skip
        return complete(op, described)

    def resized(self, dim: str, size: int | list[int]) -> "Recipe":
        return replace(self, dims={**self.dims, dim: size})


def recipe_of(op: OpSpec, case: Case) -> Recipe | None:
    """None if the case has strides or dtypes that no recipe describes."""
    tensors = case.tensors
    layouts = {name: t.layout for name, t in tensors.items() if t.layout} | {GRAD: case.grad.layout}
    values = {name: t.values for name, t in tensors.items()} | {GRAD: case.grad.values}
    floats = [name for name in tensors if op.table[name].is_float]
    dtypes = {name: t for name in floats for t in FLOAT_DTYPES if t == tensors[name].dtype}
    recipe = Recipe(
        dims=case.dims,
        dtype=case.dtype or "float32",
        dtypes={n: t for n, t in dtypes.items() if t != (op.table[n].dtype or case.dtype)},
        layouts={name: layout for name, layout in layouts.items() if layout != "contiguous"},
        values={name: kind for name, kind in values.items() if kind != "normal"},
        scalars={name: v for name, v in case.scalars.items() if v != op.scalars[name][0]},
        frozen=frozenset(n for n in floats if op.table[n].grad and not tensors[n].requires_grad),
        absent=frozenset(case.inputs.keys() - tensors.keys()),
        autocast=case.autocast,
    )
    return recipe if recipe.case(op).inputs == case.inputs else None


def sized(op: OpSpec, rows: list[int], width: int, others: int = OPEN_SIZE) -> Dims:
    """Dims for an op of any form: `rows` for its first input's first dimension, `width` for its
    first float input's last, and sizes near `others` for the rest."""
    axes, across = op.table[op.first].axes, _width_dim(op)
    # Such as heads and positions. They multiply the rows, so they stay small.
    inner = [dim for dim in other_dims(op) if dim in axes]
    large = math.prod(rows) * width >= _LARGE
    dims: Dims = {}
    for position, dim in enumerate(op.dim_names):
        if dim == LEADING:
            dims[dim] = [*rows, width] if dim == across else rows
            continue
        if dim == across:
            size = width
        elif dim == axes[0]:
            size = math.prod(rows)
        elif dim in inner:
            size = 1 if large else 19 if dim == inner[-1] else 2 + position
        else:  # unequal, so that one dimension's size cannot pass for another's
            size = others + 16 * position
        dims[dim] = op.nearest_size(dim, size)
    return dims


def other_dims(op: OpSpec) -> list[str]:
    """Those that are neither the rows nor the width."""
    taken = (LEADING, op.table[op.first].axes[0], _width_dim(op))
    return [dim for dim in op.dim_names if dim not in taken]


def _width_dim(op: OpSpec) -> str:
    floats = (spec for spec in op.table.values() if spec.is_float and spec.axes)
    return next(floats, op.table[op.first]).axes[-1]


def changes_memory(layout: Layout, shape: list[int]) -> bool:
    return arrange(layout, shape) != arrange("contiguous", shape)


def neighbours(op: OpSpec, case: Case, mode: str) -> list[Case]:
    """The case with other numbers of rows, for the modes that try them."""
    if MODES[mode].group != "tracing":
        return []
    dim, recipe = op.table[op.first].axes[0], recipe_of(op, case)
    size = case.dims.get(dim)
    if not recipe or not size or not case.elements:
        return []
    step = op.dims[dim].multiple_of if dim in op.dims else 1
    found = {}
    for extra in (1, 2, 3, 4, 16, 64, -1):
        if isinstance(size, list):
            other: int | list[int] = [*size[:-1], max(size[-1] + extra, 2)]
        else:
            other = op.nearest_size(dim, max(size + extra * step, 2))
        if other != size:
            found[str(other)] = recipe.resized(dim, other).case(op)
    return list(found.values())
