"""What the reference gives for a case: which results, of what shape and dtype."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kvet_workers.harness.candidate.call import Call, OpFunction, Outcome
from kvet_workers.harness.candidate.subject import REFERENCE, Subject
from kvet_workers.harness.faults import BadInput, Fault, Rejected, Skip
from kvet_workers.harness.hooks import errors, registration
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.inputs.arguments import Arguments
from kvet_workers.harness.inputs.function import at
from kvet_workers.harness.numerics import oracle, results
from kvet_workers.harness.numerics.draws import Draws
from kvet_workers.harness.numerics.float64 import is_discrete
from kvet_workers.harness.numerics.oracle import Key, ReferenceCall
from kvet_workers.harness.problems.subject import Solution

if TYPE_CHECKING:
    from kvet_workers.commands import Case

# Past this, a reference that needs data is not run whole.
HUGE_ELEMENTS = 2**30
# These are mistakes in its code, not ways to turn a case down.
_SLIPS = (AttributeError, ImportError, NameError)


class Expectation:
    def __init__(self, subject: Subject, case: Case, arguments: Arguments, example: Case) -> None:
        self._subject, self._case, self._arguments = subject, case, arguments
        self._device, self._example = subject.assignment.device, example
        dtypes = [tensor.dtype for tensor in arguments.tensors.values()]
        dtypes += [getattr(torch, case.autocast)] if case.autocast else []
        self._floats = {dtype for dtype in dtypes if not is_discrete(dtype)}
        self.no_gradient: str | None = None  # why the reference gives none
        self.is_random = False  # the reference draws random numbers, so two right calls may differ
        self._by_proxy = False  # a small case stands for this one, whose sizes are then unknown
        given, outcome = self._ask_reference()
        self._takes_any_width = isinstance(subject, Solution) and not subject.adapter.fixes_dtypes
        if self.is_random and isinstance(subject, Solution):
            self.is_random = subject.depends_on_chance(arguments, case)
        self.scribbled = [name for name, tensor in given.items() if tensor._version]
        self.written = self._written(given, outcome)
        self._wanted = results.wanted(outcome, self.written)
        self.keys = dict(enumerate(wanted.key for wanted in self._wanted))
        if not self._wanted:
            raise BadInput(self.undeclared() or self._told("returns no tensor and writes none"))
        returned = {i: w.like for i, w in enumerate(self._wanted) if not w.is_written}
        self.differentiable = [index for index, like in returned.items() if like.requires_grad]
        self.trained = arguments.trained if self.differentiable else []
        reached = registration.leaves_behind([returned[index] for index in self.differentiable])
        self.unused = {name for name in self.trained if id(given.get(name)) not in reached}
        memories = {tensors.memory_of(tensor) for tensor in given.values()}
        # An op may hand an input back as it is.
        self.aliases = {i for i, like in returned.items() if tensors.memory_of(like) in memories}

    def undeclared(self, names: Sequence[str] | None = None) -> str | None:
        """The mistake, if the reference writes one of these inputs and the op does not say so."""
        found = [name for name in self.scribbled if names is None or name in names]
        holder = found and self._arguments.holders[found[0]]
        return self._told(f"writes `{found[0]}`: name `{holder}` in `mutates`") if found else None

    def function(self, call: Call, invoke: Callable[..., Any] | None = None) -> OpFunction:
        """The call, giving only what is judged. `invoke` takes the place of its innermost part."""
        call = dataclasses.replace(call, invoke=invoke or call.invoke)
        wanted = self._wanted
        return lambda *given: results.picked(call(*given), wanted, given[0].device)

    def accept(self, returned: Sequence[Tensor]) -> dict[int, Tensor]:
        """The candidate's results, if they have the right form."""
        for got, wanted in zip(returned, self._wanted, strict=True):
            key, like = wanted.key, wanted.like
            if got.shape != like.shape and not self._by_proxy:
                raise self._wrong(f"{key} has shape {[*got.shape]}, not {[*like.shape]}", key)
            if got.device.type not in (self._device, like.device.type):
                raise self._wrong(f"{key} is on {got.device}, not on its inputs' device", key)
            # With mixed dtypes, right kernels differ on which of them the output takes.
            mixed = self._floats if len(self._floats) > 1 and not is_discrete(like.dtype) else set()
            is_open = self._takes_any_width and is_discrete(got.dtype) == is_discrete(like.dtype)
            if got.dtype not in {like.dtype, *mixed} and not (wanted.is_number or is_open):
                raise self._wrong(f"{key} has dtype {got.dtype}, not {like.dtype}", key)
        return dict(enumerate(returned))

    def returned(self, outputs: dict[int, Tensor]) -> list[Tensor]:
        """Without the arguments that it writes, which a launcher may also return."""
        written = {
            tensors.memory_of(outputs[i]) for i, w in enumerate(self._wanted) if w.is_written
        }
        return [output for output in outputs.values() if tensors.memory_of(output) not in written]

    @property
    def coarsest(self) -> torch.dtype:
        dtypes = {torch.float32, *self._floats, *(wanted.like.dtype for wanted in self._wanted)}
        return max((d for d in dtypes if not is_discrete(d)), key=lambda d: torch.finfo(d).eps)

    def reference_call(
        self, inputs: tensors.Tensors, incoming: dict[int, Tensor], trained: list[str]
    ) -> ReferenceCall:
        if self._by_proxy:
            raise Skip("the reference cannot be judged in chunks, and the case is too big for it")
        likes = [wanted.like for wanted in self._wanted]
        reference = self.function(self._subject.reference_for(self._arguments, self._case))
        call = ReferenceCall(reference, inputs, self.keys, incoming, trained, self.coarsest)
        call.tf32 = self._subject.assignment.tf32
        call.blaming = lambda: self._subject.asking_reference(self._case)
        if self._case.elements > oracle.CHUNK_ELEMENTS:
            found = self._subject.source.independence(self._case, self._arguments)
            if found and all([*t.shape[: len(found.sizes)]] == found.sizes for t in likes):
                call.axis, call.split = found.sizes.index(max(found.sizes)), found.names
        return call

    def _ask_reference(self) -> tuple[tensors.Tensors, Outcome]:
        """Tensors without data are enough for most references, and cost nothing on huge cases."""
        op, case = self._subject.assignment.op, self._case
        # Captured values may be ones that it rejects, which on a GPU would ruin the process.
        devices = ["cpu", self._device] if case.capture else ["meta", self._device]
        is_own_code = op.function or self._subject.assignment.problem
        if (is_own_code or op.mutates) and case.elements <= oracle.CHUNK_ELEMENTS:
            devices = devices if case.capture else devices[1:]  # it may reject the values
        rejections = {}
        for device in devices:
            if device != "meta" and op.function and case.elements > HUGE_ELEMENTS:
                self._by_proxy, self._case = True, dataclasses.replace(case, dims={}, elements=0)
                self._arguments = self._subject.arguments(self._case)
            try:
                return self._outcome(device, self._arguments.trained)
            except Rejected as rejected:
                rejections[device] = rejected
                if case.capture and isinstance(rejected.__cause__, IndexError):
                    raise
        if isinstance(slip := rejections[self._device].__cause__, _SLIPS):
            place = errors.location(slip) or self._subject.reference.place
            raise BadInput(f"{REFERENCE} raised {errors.summary(slip)}{at(place)}")
        if self._arguments.trained and not errors.is_cuda_fault(rejections[self._device]):
            answer = self._outcome(self._device, [])  # such as one that writes with `out=`
            self.no_gradient = errors.summary(rejections[self._device].__cause__ or Exception())
            return answer
        raise rejections[self._device]

    def _outcome(self, device: str, trained: list[str]) -> tuple[tensors.Tensors, Outcome]:
        given = self._arguments.tensors
        if device != self._device:
            given = {name: tensor.to(device) for name, tensor in given.items()}
        given = tensors.copies_of(given)
        for name in trained:
            given[name].requires_grad_()
        call = self._subject.reference_for(self._arguments, self._case, device)
        with self._subject.asking_reference(self._case), Draws() as draws:
            outcome = call(*given.values())
        self.is_random = bool(draws.shapes)
        return given, outcome

    def _written(self, given: tensors.Tensors, outcome: Outcome) -> set[str]:
        """An input that the reference never writes is scratch space, and is not judged."""
        subject, before = self._subject, self._arguments.holding(list(given.values()))
        written = {*self._arguments.buffers, *results.changed(before, outcome.written)}
        if written.issuperset(results.names(outcome.written)) or self._case is self._example:
            return written
        if subject.written_by_reference is None:  # this case may just give it nothing to write
            try:
                arguments = subject.arguments(self._example)
                usual = Expectation(subject, self._example, arguments, self._example).written
            except Skip:
                usual = set()
            subject.written_by_reference = usual
        return written | subject.written_by_reference

    def _told(self, cause: str) -> str:
        return f"{REFERENCE} {cause}{at(self._subject.reference.place)}"

    def _wrong(self, message: str, key: Key) -> Fault:
        return Fault("wrong_output", message, argument=key.name)
