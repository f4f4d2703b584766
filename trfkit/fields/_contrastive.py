"""An RBM's chains, and the training that contrasts them with batches of data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._native.fields import Machine, update_weights
from trfkit.fields import _chains

MAX_UNITS = 1 << 16
_MEAN_RATE = 0.01


class BlockChains:
    """Block Gibbs chains, held as p(h | v)."""

    def __init__(
        self,
        machine: Machine,
        visible: int,
        hidden: np.ndarray,
        rng: np.random.Generator,
        threads: int | None,
    ) -> None:
        self._machine, self._threads = machine, parallel.thread_count(threads)
        self._streams = _chains.streams(rng, len(hidden))
        self.hidden = hidden.astype(np.float32)
        self.visible = np.zeros((len(hidden), visible), np.float32)

    def sweep(self, sweeps: int, path: tuple[np.ndarray, ...] | None = None) -> None:
        """`path` is annealing's base biases, βs and log weights."""

        def work(part: slice, first: int, last: int) -> None:
            along = () if path is None else (path[0], path[1][first : last + 1], path[2][part])
            state = self.visible[part], self.hidden[part], self._streams[part]
            self._machine.sweep(*state, last - first, *along)

        cost = self.visible.shape[1] * (self.hidden.shape[1] + 16) // 16
        _chains.advance(work, len(self.hidden), sweeps, cost, self._threads)


class Trainer:
    """The gradient for W is E_batch[v hᵀ] − E_chains[v hᵀ], with h at its mean given v.

    Steps are taken as if the units were centred on their means μ and λ: ΔW uses (v − μ)(h − λ)ᵀ,
    and the biases give back ΔW λ and ΔWᵀ μ. The optimum is the same, but the weights no longer
    drift together to do the biases' work, which slows both learning and mixing.
    """

    def __init__(self, rows: np.ndarray, params: Mapping[str, Any]) -> None:
        hidden = checks.integer("hidden", params["hidden"], 1, MAX_UNITS)
        self._persistent = checks.choice("method", params["method"], ("pcd", "cd")) == "pcd"
        self._k = checks.integer("k", params["k"], 1)
        self._size = min(checks.integer("batch_size", params["batch_size"], 1), len(rows))
        self._decay = 2 * checks.number("l2", params["l2"]) / len(rows)
        self._rows, self._rng = rows, np.random.default_rng(checks.seed(params["seed"]))
        self._waiting: list[np.ndarray] = []
        self.batches = math.ceil(len(rows) / self._size)

        rates = (rows.sum(axis=0, dtype=np.float64) + 1) / (len(rows) + 2)
        base = np.log(rates / (1 - rates)).astype(np.float32)
        weights = 0.01 * self._rng.standard_normal((rows.shape[1], hidden), np.float32)
        self.arrays = weights, base.copy(), np.zeros(hidden, np.float32), base
        self._means = rates.astype(np.float32), np.full(hidden, 0.5, np.float32)
        self._machine = Machine(*self.arrays[:3])
        start = np.full((self._size, hidden), 0.5)
        self._chains = BlockChains(self._machine, rows.shape[1], start, self._rng, 1)

    def sample(self) -> None:
        if not self._waiting:
            self._waiting = np.array_split(self._rng.permutation(len(self._rows)), self.batches)
        self._visible = self._rows[self._waiting.pop()]
        self._hidden = self._machine.activate(self._visible)
        if not self._persistent:
            self._chains.hidden[: len(self._hidden)] = self._hidden
        self._chains.sweep(self._k)

    def ascend(self, *gains: float) -> None:
        weights, visible_bias, hidden_bias, _ = self.arrays
        count, visible_mean, hidden_mean = len(self._visible), *self._means
        steps = np.repeat(np.array([gains[0], -gains[0]], np.float32) / count, count)
        hidden_mean += (_MEAN_RATE / count) * (self._hidden - hidden_mean).sum(axis=0)
        hidden = np.concatenate([self._hidden, self._chains.hidden[:count]]) - hidden_mean
        # The visible mean enters as a row of its own, so that the others keep their zeros.
        visible = np.concatenate([self._visible, self._chains.visible[:count], visible_mean[None]])
        scaled = np.concatenate([steps[:, None] * hidden, -(steps @ hidden)[None]])
        # This form of the decay stays stable however strong the prior is.
        update_weights(weights, 1 / (1 + gains[0] * self._decay), visible, scaled)
        shares, overlaps = steps * (1 - hidden @ hidden_mean), visible @ visible_mean
        visible_bias += np.append(shares, -shares.sum()) @ visible
        hidden_bias += (steps * (1 - overlaps[:-1] + overlaps[-1])) @ hidden
