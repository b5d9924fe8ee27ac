"""Measures how far a reference's results move when it is rerun with rounding noise."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import TYPE_CHECKING

import torch

from kvet_workers.harness.numerics.rounding import Rounding

if TYPE_CHECKING:
    from kvet_workers.harness.numerics.oracle import Key, Results

NOISY_RUNS = 8
# Eight runs can underrate sigma by chance. A narrow miss is tried again with more.
CONFIRMING_RUNS = 32


class Moves:
    """The noise follows from a fixed seed, so no run is ever made twice."""

    def __init__(
        self,
        answer: Callable[[Rounding], Results],
        exact: Results,
        discrete: Set[Key],
        rounding: Callable[[torch.Generator, int], Rounding],
        device: torch.device,
    ) -> None:
        """It follows the results in `exact`. `rounding` is given a generator and a lean."""
        self._answer, self._exact, self._discrete = answer, exact, discrete
        self._rounding, self._device = rounding, device
        self._runs, self._state = 0, torch.Generator(device).manual_seed(0).get_state()
        # Of each element's squared moves: their sum, or for a discrete value the greatest.
        self._totals = {key: torch.zeros_like(t, dtype=torch.float64) for key, t in exact.items()}
        self._kept: dict[int, tuple[Results, torch.Tensor]] = {}  # with the generator's state

    def follows(self, keys: Set[Key], discrete: Set[Key]) -> bool:
        return keys <= self._exact.keys() and keys & discrete == keys & self._discrete

    def variances(self, runs: int) -> Results:
        """With fewer than `NOISY_RUNS`, a bound from below on what that many would give."""
        while self._runs < runs:
            self._run()
        counted = max(runs, NOISY_RUNS)
        totals = self._kept[counted][0] if counted in self._kept else self._totals
        return {key: t if key in self._discrete else t / counted for key, t in totals.items()}

    def generator_after(self, runs: int) -> torch.Generator:
        return torch.Generator(self._device).set_state(self._kept[runs][1])

    def _run(self) -> None:
        generator = torch.Generator(self._device).set_state(self._state)
        noisy, totals = self._answer(self._rounding(generator, (-1) ** self._runs)), {}
        for key, known in self._totals.items():
            move = (noisy[key].double() - self._exact[key].double()).nan_to_num(0, 0, 0).square()
            totals[key] = known.maximum(move) if key in self._discrete else known + move
        self._runs, self._totals, self._state = self._runs + 1, totals, generator.get_state()
        if self._runs in (NOISY_RUNS, CONFIRMING_RUNS):
            self._kept[self._runs] = totals, self._state
