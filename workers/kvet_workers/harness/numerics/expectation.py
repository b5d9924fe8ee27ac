"""What the reference returns for a case: which outputs, of what shape and dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.numerics.float64 import is_discrete
from kvet_workers.harness.numerics.oracle import Key, ReferenceCall

if TYPE_CHECKING:
    from kvet_schemas.cases import Case


class Expectation:
    def __init__(self, subject: Subject, case: Case) -> None:
        self._subject, self._case = subject, case
        self._op, self._device = subject.assignment.op, subject.assignment.device
        given = {name: tensor for name, tensor in case.inputs.items() if tensor}
        self.trained = [name for name, tensor in given.items() if tensor.requires_grad]
        names = {*(tensor.dtype for tensor in given.values()), case.autocast} - {None}
        dtypes = (getattr(torch, str(name)) for name in names)
        self._floats = {dtype for dtype in dtypes if dtype.is_floating_point}
        self._outputs = self._ask_reference()
        writable = [name for name in given if name in self._op.mutates]
        self._returned = count = len(self._outputs) - len(writable)
        self.keys = {
            index: Key("output", "output" if count == 1 else f"output[{index}]")
            for index in range(count)
            if isinstance(self._outputs[index], Tensor)
        }
        self.differentiable = [index for index in self.keys if self._outputs[index].requires_grad]
        # Indexed from the end, past any outputs of the candidate's own. An input that the
        # reference leaves alone is scratch space, and its values are not judged.
        for index, name in enumerate(writable, -len(writable)):
            if self._outputs[index]._version > 1:
                self.keys[index] = Key("output", name)
        if not self.keys:
            raise Fault("bad_candidate", "the reference returns no tensor and writes none")

    def accept(self, returned: Sequence[Any]) -> dict[int, Tensor]:
        """The candidate's outputs, if they have the right form. Extra ones are its own affair."""
        if len(returned) < len(self._outputs):
            count = self._returned - len(self._outputs) + len(returned)
            raise self._wrong(
                f"it returns {count} outputs where the reference has {self._returned}"
            )
        for index, key in self.keys.items():
            got, wanted = returned[index], self._outputs[index]
            if not isinstance(got, Tensor):
                raise self._wrong(f"{key} is {type(got).__name__}, not a tensor", key)
            if got.shape != wanted.shape:
                raise self._wrong(f"{key} has shape {[*got.shape]}, not {[*wanted.shape]}", key)
            if got.device.type != self._device:
                raise self._wrong(f"{key} is on {got.device}, not on its inputs' device", key)
            # With mixed dtypes, right kernels differ on which of them the output takes.
            mixed = (
                self._floats if len(self._floats) > 1 and not is_discrete(wanted.dtype) else set()
            )
            if got.dtype not in {wanted.dtype, *mixed}:
                raise self._wrong(f"{key} has dtype {got.dtype}, not {wanted.dtype}", key)
        return {index: returned[index] for index in self.keys}

    def question(
        self, inputs: tensors.Tensors, incoming: dict[int, Tensor], trained: list[str]
    ) -> ReferenceCall:
        outputs = [self._outputs[index] for index in self.keys]
        dtypes = {
            torch.float32,
            *self._floats,
            *(t.dtype for t in outputs if not is_discrete(t.dtype)),
        }
        coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        reference = self._subject.reference.for_case(self._case, self._device)
        question = ReferenceCall(reference, inputs, self.keys, incoming, trained, coarsest)
        axes = {name: self._op.table[name].shape.split() for name in inputs}
        dim, sizes = self.rows
        split = [name for name in inputs if dim in axes[name]]
        if (
            sizes
            and dim in self._op.independent
            and all(axes[name][0] == dim for name in split)
            and all([*output.shape[: len(sizes)]] == sizes for output in outputs)
        ):
            question.axis, question.split = sizes.index(max(sizes)), split
        return question

    @property
    def rows(self) -> tuple[str, list[int]]:
        """The first input's first dimension, and the sizes that it stands for."""
        dim = next(iter(self._op.table.values())).shape.split()[0]
        sizes = self._case.dims.get(dim, [])
        return dim, sizes if isinstance(sizes, list) else [sizes]

    def _ask_reference(self) -> tuple[Any, ...]:
        # Tensors without data are enough for most references, and cost nothing on huge cases.
        # Captured values may be ones that it rejects, which on a GPU would ruin the process.
        captured = self._subject.captured(self._case.capture) if self._case.capture else None
        for device in ("cpu" if captured else "meta", self._device):
            inputs = tensors.make_inputs(self._op, self._case, device, 0, captured)
            for name in self.trained:
                inputs[name].requires_grad_()
            try:
                return self._subject.reference.for_case(self._case, device)(*inputs.values())
            except Exception as error:
                cause = errors.summary(error)
                if captured and isinstance(error, IndexError):
                    break
        raise Skip(f"the reference does not take this case: {cause}")

    def _wrong(self, message: str, key: Key | None = None) -> Fault:
        return Fault("wrong_output", message, argument=key.name if key else None)
