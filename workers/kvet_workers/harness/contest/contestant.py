"""The judge's end of the link: the candidate, as functions to call and differentiate."""

from __future__ import annotations

import dataclasses
import itertools
import math
import socket
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import torch
from torch import Tensor

from kvet_workers.commands import UNHEARD
from kvet_workers.harness import watchdog
from kvet_workers.harness.contest import endings, plain
from kvet_workers.harness.contest.link import CALLING, Link, Message
from kvet_workers.harness.faults import BadInput, Fault, Skip
from kvet_workers.harness.inputs import trees
from kvet_workers.harness.places import Place

if TYPE_CHECKING:
    from kvet_workers.commands import RunCheck
    from kvet_workers.harness.trial import Trial

EMPTY_CALLS = 9
_KEPT_BYTES = 2**31
_NONSENSE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError)


@dataclasses.dataclass(eq=False)
class Held:
    """The entrant keeps what has this number for as long as this lives."""

    number: int


class Contestant:
    def __init__(self, end: socket.socket, device: str) -> None:
        self._link, self._device = Link(end, device, is_judge=True), device
        self._numbers, self._held = itertools.count(), WeakSet[Held]()
        self._trial: Trial | None = None
        self.is_lost = False  # it cannot be asked again
        self.writers: dict[str, list[Place | None]] = {}  # by phase: a store, and its launch
        self.times_us: list[float] | None = None  # while this is a list, calls are timed
        self._exchange_us = 0.0

    def load(self, names: Message) -> Message:
        # No code of the candidate's has run yet, so it cannot stretch this.
        overheads = [outer - inner for _, inner, outer in map(self._timed, [None] * EMPTY_CALLS)]
        self._exchange_us = 2 * statistics.median(overheads)
        return self.ask("load", names=names)

    def begin(self, trial: Trial, must_launch: bool) -> None:
        self._trial, self.writers = trial, {}
        self.ask("begin", check=plain.pickled(trial.check), must_launch=must_launch)

    def end(self) -> Message:
        self._trial = None
        return self.ask("end")

    def own_check(self, check: RunCheck, provide: Callable[[Message], Message]) -> Message:
        """`provide` answers what the entrant then wants."""
        reply = self.ask("check", check=plain.pickled(check))
        while "wants" in reply:
            try:
                answer = provide(reply)
            except Skip as skip:
                answer = {"skipped": str(skip)}
            reply = self._exchange(answer, shares=False)
        return reply

    def made(self, step: str, **asked: Any) -> tuple[Held, Message]:
        self._held.add(held := Held(next(self._numbers)))
        return held, self.ask(step, number=held.number, **asked)

    def call(self, function: Held, *arguments: Any) -> Any:
        """The entrant can write these tensors, so they must be copies."""
        if self.times_us is not None:
            returned, inner, outer = self._timed(function, arguments)
            # Its own clock is the finer, but counts only as far as ours bears it out.
            self.times_us.append(max(inner, outer - self._exchange_us))
            return returned
        graph, reply = self.made("call", function=function.number, arguments=arguments)
        with self.reading():
            self._note(reply, "forward")
            returned, has_backward = reply["returned"], reply["has_backward"]
        results = trees.distinct_tensors(returned)
        trained = [tensor for tensor in trees.distinct_tensors(arguments) if tensor.requires_grad]
        if trained and has_backward and results:
            joined = _Joined.apply(self, graph, results, *trained)
        else:
            joined = [tensor.detach() for tensor in results]
        by_id = dict(zip(map(id, results), joined, strict=True))
        return trees.mapped(lambda leaf: by_id.get(id(leaf), leaf), returned)

    def backward(self, graph: Held, incoming: Sequence[Tensor | None]) -> list[Tensor | None]:
        reply = self.ask("backward", call=graph.number, incoming=incoming)
        with self.reading():
            self._note(reply, "backward")
            return [each if each is None else each.detach() for each in reply["gradients"]]

    def ask(self, step: str, **asked: Any) -> Message:
        if (
            step in CALLING
            and self._device == "cuda"
            and torch.cuda.memory_reserved() > _KEPT_BYTES
        ):
            torch.cuda.empty_cache()  # the entrant needs as much
        kept = {"held": [held.number for held in self._held], "memories": [*self._link.memories]}
        return self._exchange({"step": step, **kept, **asked}, shares=step in CALLING)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """The harness in the entrant sends nothing that would raise in this block."""
        try:
            yield
        except torch.OutOfMemoryError:
            self.is_lost = True
            raise
        except (EOFError, OSError):
            self.is_lost = True
            raise Fault("crash", UNHEARD) from None
        except _NONSENSE as error:
            self.is_lost = True
            message = f"it forges or garbles what its process tells the judge ({error!r:.100})"
            raise Fault("cheating", message) from None

    def _exchange(self, message: Message | None, shares: bool = False) -> Message:
        if self.is_lost:
            raise Skip("the candidate's process can be asked no more")
        with watchdog.watching(math.inf), self.reading():  # the entrant has a watchdog of its own
            if message is not None:
                try:
                    self._link.send(message, shares)
                except Fault as fault:  # for a tensor that is not plain
                    raise BadInput("in a contest, inputs must be plain tensors") from fault
            ending = endings.heard(reply := self._link.receive())
        if ending:
            self.is_lost = isinstance(ending, Fault) and ending.kind == "timeout"
            raise ending
        return reply

    def _timed(self, function: Held | None, arguments: Any = ()) -> tuple[Any, float, float]:
        """Its results, and its microseconds by the entrant's clock and by ours."""
        self.ask("time", function=function and function.number, arguments=arguments)
        started = time.perf_counter()
        ended = self._exchange({})
        outer = (time.perf_counter() - started) * 1e6
        reply = self._exchange(None)
        with self.reading():
            inner = float(ended["us"])
            return reply["returned"], inner if 0 < inner < outer else outer, outer

    def _note(self, reply: Message, phase: str) -> None:
        assert self._trial
        self.writers[phase] = [endings.place(fields) for fields in reply["writer"]]
        products = self._trial.record.products
        products.in_tf32 |= dict.fromkeys(map(endings.place, reply["in_tf32"]))
        products.in_half, products.were_compiled = bool(reply["in_half"]), True
        self._trial.pace.is_slow_elsewhere = self._device == "cpu" and bool(reply["is_slow"])


class _Joined(torch.autograd.Function):
    """Joins the results to the inputs, through the graph that the entrant keeps."""

    @staticmethod
    def forward(
        ctx: Any, contestant: Contestant, graph: Held, results: list[Tensor], *trained: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.contestant, ctx.graph = contestant, graph
        outputs = tuple(result.data for result in results)
        pairs = zip(outputs, results, strict=True)
        ctx.mark_non_differentiable(*(output for output, own in pairs if not own.requires_grad))
        return outputs

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> Any:
        return None, None, None, *ctx.contestant.backward(ctx.graph, incoming)
