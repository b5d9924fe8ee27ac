"""The socket between a judge and its entrant: a line of JSON, then the bytes behind its tensors.

Each memory has a number, and one that comes again is written in place. So views of one memory stay
views of one, and a write on one side shows on the other, as they would within a process.
"""

import itertools
import json
import socket
from collections.abc import Iterator, MutableMapping
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes

from kvet_workers.harness.contest import plain

Message = dict[str, Any]
CALLING = ("call", "backward", "time")  # the steps in which the candidate may write its tensors

_LINE_BYTES, _CHUNK_BYTES = 2**24, 2**26


class Link:
    def __init__(self, end: socket.socket, device: str, is_judge: bool) -> None:
        self._end, self._incoming, self._is_judge = end, end.makefile("rb"), is_judge
        self._devices = {"cpu", "meta", device}
        # The entrant keeps a memory for as long as the judge does.
        self.memories: MutableMapping[int, UntypedStorage] = {}
        if is_judge:
            self.memories = WeakValueDictionary()
        self._numbers = itertools.count(is_judge, 2)

    def send(self, message: Message, shares: bool = True, echoes: bool = False) -> None:
        """The other side can write only what is shared. `echoes` sends all of that again."""
        tensors: list[Tensor] = []
        other = plain.pickled if self._is_judge else plain.kind_of
        tree = plain.written(message, tensors, other)
        known = {id(memory): number for number, memory in self.memories.items()} if shares else {}
        sent = dict(self.memories) if echoes else {}
        views = []
        for tensor in tensors:
            memory = tensor.untyped_storage()
            number = known.setdefault(id(memory), next(self._numbers))
            sent[number] = memory
            dtype = str(tensor.dtype).removeprefix("torch.")
            layout = [tensor.shape, tensor.stride(), tensor.storage_offset()]
            views.append([number, dtype, layout, tensor.requires_grad])
        if shares:
            self.memories.update(sent)
        sizes = [[number, memory.nbytes(), memory.device.type] for number, memory in sent.items()]
        self._end.sendall(json.dumps([tree, sizes, views]).encode() + b"\n")
        for chunk in itertools.chain(*map(_chunks, sent.values())):
            with _disable_current_modes():
                self._end.sendall(chunk.cpu().numpy().data)

    def receive(self) -> Message:
        """Raises EOFError once the other side has ended, and others for what makes no sense."""
        if not (line := self._incoming.readline(_LINE_BYTES)):
            raise EOFError
        tree, sizes, views = json.loads(line)
        try:
            memories = {number: self._memory(number, *about) for number, *about in sizes}
        except torch.OutOfMemoryError:  # the next message must still be found
            left = sum(size for _, size, device in sizes if device != "meta")
            while left and (skipped := self._incoming.read(min(left, _CHUNK_BYTES))):
                left -= len(skipped)
            raise
        for chunk in itertools.chain(*map(_chunks, memories.values())):
            with _disable_current_modes():
                host = chunk if chunk.is_cpu else torch.empty_like(chunk, device="cpu")
                if self._incoming.readinto(host.numpy().data) != len(host):
                    raise EOFError
                chunk.copy_(host)
        tensors = [_view(memories[number], *form) for number, *form in views]
        return dict(plain.read(tree, tensors, str if self._is_judge else plain.unpickled))

    def _memory(self, number: int, size: int, device: str) -> UntypedStorage:
        if device not in self._devices:
            raise ValueError(f"there is no device {device!r}")
        memory = self.memories.get(number)
        if memory is None or (memory.nbytes(), memory.device.type) != (size, device):
            memory = self.memories[number] = UntypedStorage(size, device=device)
        return memory


def _chunks(memory: UntypedStorage) -> Iterator[Tensor]:
    if memory.device.type == "meta" or not memory.nbytes():
        return iter(())
    with _disable_current_modes():
        return iter(torch.split(_flat(memory, torch.uint8), _CHUNK_BYTES))


def _flat(memory: UntypedStorage, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=memory.device).set_(memory)


def _view(memory: UntypedStorage, dtype: str, layout: Any, requires_grad: bool) -> Tensor:
    with _disable_current_modes():  # `as_strided` turns down a layout that leaves the memory
        view = _flat(memory, plain.dtype_named(dtype)).as_strided(*layout)
        return view.data.requires_grad_(requires_grad)
