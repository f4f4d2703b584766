"""The restricted Boltzmann machine."""

import logging
import math
from typing import Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError
from trfkit._core.progress import Callback, report
from trfkit._estimator import Estimator, State
from trfkit._io.text import Source
from trfkit._native.fields import Machine
from trfkit._optim.stochastic import approximate
from trfkit._plots import fields as pictures
from trfkit._plots.canvas import check_picture
from trfkit.fields import _chains
from trfkit.fields._chains import Estimate
from trfkit.fields._contrastive import BlockChains, Trainer
from trfkit.fields._potentials import finite_array, real_array, refuse

MAX_EXACT_UNITS = 24
_ENUMERATED_AT_ONCE = 1 << 14
_AIS_ROUNDS = [128] * 8
_AIS_EFFECTIVE = 64
_AIS_STARTS = (1.0, 0.5, 0.0)  # Multiples of the log-odds of the data's rates.
_AIS_TRIAL_CHAINS = 32
_ARRAYS = ("weights_", "visible_bias_", "hidden_bias_", "_base")

_log = logging.getLogger("trfkit")


class RBM(Estimator):
    """Two layers of binary units, with ln p(v, h) = b·v + c·h + vᵀWh − ln Z.

    hidden: the number of hidden units.
    method: "pcd" keeps its chains between batches; "cd" restarts them at each batch's rows.
    k: Gibbs sweeps for each batch.
    learning_rate: the first batch's; it falls in a straight line to 0.
    l2: a Gaussian prior on W. The objective is Σ −ln p + l2·ΣW².

    Training and `transform` take values from 0 to 1; likelihoods need 0 or 1.
    """

    _kind = "rbm"

    def __init__(
        self,
        hidden: int = 256,
        *,
        method: str = "pcd",
        k: int = 1,
        epochs: int = 30,
        batch_size: int = 16,
        learning_rate: float = 0.05,
        l2: float = 0.0,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.hidden = hidden
        self.method = method
        self.k = k
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.l2 = l2
        self.seed = seed
        self.threads = threads

    def fit(self, X: Any, y: Any = None, *, callback: Callback | None = None) -> "RBM":
        """Learn `weights_` (W), `visible_bias_` (b) and `hidden_bias_` (c). `y` is ignored."""
        epochs = checks.integer("epochs", self.epochs)
        rate = checks.number("learning_rate", self.learning_rate, 0, 100)
        trainer = Trainer(units("X", X, None), self.get_params())
        total = epochs * trainer.batches
        for t in approximate(trainer, [lambda t: rate * (1 - (t - 1) / total)], total):
            if t % trainer.batches == 0:
                report(callback, self.method, t // trainer.batches, epochs)
        self._restore({}, dict(zip(map(_stored, _ARRAYS), trainer.arrays, strict=True)))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """p(h = 1 | v) for each row."""
        machine, rows = self._machine(), self._rows(X)
        return np.vstack(self._in_shares(machine.activate, rows))

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X).transform(X)

    def free_energy(self, X: Any) -> np.ndarray:
        """−ln Σ_h exp(b·v + c·h + vᵀWh) for each row, which is −ln p(v) − ln Z."""
        machine, rows = self._machine(), self._rows(X)
        refuse("X", rows, (rows != 0) & (rows != 1), "a likelihood needs 0 or 1; binarise X")
        linear = rows @ self.visible_bias_.astype(np.float64)
        return -linear - np.concatenate(self._in_shares(machine.sum_out, rows))

    def log_partition(self) -> float:
        """ln Z exactly, over every state of the smaller layer, which may have 24 units."""
        machine = self._machine()
        down = len(self.hidden_bias_) <= len(self.visible_bias_)
        bias = np.asarray(self.hidden_bias_ if down else self.visible_bias_, np.float64)
        if len(bias) > MAX_EXACT_UNITS:
            raise InputError(
                f"this RBM is too large for an exact ln Z: its smaller layer has {len(bias)} "
                f"units, and the limit is {MAX_EXACT_UNITS}; use estimate_log_partition"
            )

        def work(first: int) -> float:
            numbers = np.arange(first, min(first + _ENUMERATED_AT_ONCE, 2 ** len(bias)))
            rows = (numbers[:, None] >> np.arange(len(bias)) & 1).astype(np.float32)
            return np.logaddexp.reduce(rows @ bias + machine.sum_out(rows, down=down))

        firsts = range(0, 2 ** len(bias), _ENUMERATED_AT_ONCE)
        parts = parallel.stream(work, firsts, parallel.thread_count(self.threads))
        return float(np.logaddexp.reduce(list(parts)))

    def estimate_log_partition(
        self, *, chains: int | None = None, steps: int = 10_000, seed: int | None = None
    ) -> Estimate:
        """ln Z by annealed importance sampling, from independent units.

        A mode that forms late on the path leaves most of the weight to the few chains that find
        it. So trial chains choose where the path starts, and by default chains are then added,
        128 at a time and up to 1,024, until 64 are effective.
        """
        self._require_fitted()
        steps, rng = checks.integer("steps", steps, 1), self._rng(seed)
        rounds = _AIS_ROUNDS if chains is None else [checks.integer("chains", chains, 2)]
        # The mean log weight is a lower bound on ln Z, and the tightest marks the easiest path.
        base = max(
            (share * self._base for share in _AIS_STARTS),
            key=lambda base: self._anneal(base, _AIS_TRIAL_CHAINS, steps, rng)[1].mean(),
        )
        log_weights = np.zeros(0)
        for count in rounds:
            log_weights = np.r_[log_weights, self._anneal(base, count, steps, rng)[1]]
            if (estimate := _chains.summarise(log_weights)).effective_chains >= _AIS_EFFECTIVE:
                break
        return estimate

    def score_samples(self, X: Any, *, log_z: float | None = None) -> np.ndarray:
        """Each row's ln p. Unless given, ln Z is exact if it can be, and otherwise by AIS."""
        energies = self.free_energy(X)
        if log_z is None:
            exact = min(self.weights_.shape) <= MAX_EXACT_UNITS
            log_z = self.log_partition() if exact else self._estimate_for_scores()
        return -energies - checks.number("log_z", log_z, -np.inf)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, count: int, *, sweeps: int = 1000, seed: int | None = None) -> np.ndarray:
        """Visible rows of 0 and 1, each from its own chain: `sweeps` to anneal, then as many."""
        self._require_fitted()
        count, sweeps = checks.integer("count", count, 1), checks.integer("sweeps", sweeps, 1)
        chains, _ = self._anneal(self._base, count, sweeps, self._rng(seed))
        chains.sweep(sweeps)
        return chains.visible.astype(np.int32)

    def plot_filters(
        self, path: Source, *, shape: tuple[int, int] | None = None, count: int = 100
    ) -> None:
        """Draw the weights of the first `count` hidden units, as images of `shape` or square."""
        self._require_fitted()
        filters = self.weights_.T[: checks.integer("count", count, 1)]
        pictures.tiles(path, filters, shape, signed=True)

    def plot_samples(
        self,
        path: Source,
        *,
        shape: tuple[int, int] | None = None,
        count: int = 40,
        seed: int | None = None,
    ) -> None:
        """Draw samples, as images of `shape` or square."""
        check_picture(path)
        pictures.tiles(path, self.sample(count, seed=seed), shape)

    def __sklearn_tags__(self) -> Any:
        return transformer_tags(super().__sklearn_tags__())

    def _rng(self, seed: int | None) -> np.random.Generator:
        return np.random.default_rng(checks.seed(self.seed if seed is None else seed))

    def _estimate_for_scores(self) -> float:
        """A score has no place for an error bar, so a doubtful estimate is logged."""
        estimate = self.estimate_log_partition()
        if estimate.effective_chains < _AIS_EFFECTIVE / 4:
            _log.warning(
                "AIS had only %.0f effective chains, so these scores may be too high; pass log_z "
                "from estimate_log_partition with more steps",
                estimate.effective_chains,
            )
        return estimate.value

    def _machine(self, *, upside_down: bool = False) -> Machine:
        self._require_fitted()
        arrays = self.weights_, self.visible_bias_, self.hidden_bias_
        if upside_down:
            arrays = self.weights_.T, self.hidden_bias_, self.visible_bias_
        return Machine(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def _rows(self, X: Any) -> np.ndarray:
        return units("X", X, len(self.visible_bias_))

    def _in_shares(self, kernel: Any, rows: np.ndarray) -> list[np.ndarray]:
        threads = parallel.thread_count(self.threads)
        parts = _chains.shares(len(rows), self.weights_.size // 16, threads)
        return parallel.run(lambda part: kernel(rows[part]), parts)

    def _anneal(
        self, base: np.ndarray, count: int, steps: int, rng: np.random.Generator
    ) -> tuple[BlockChains, np.ndarray]:
        """Chains at the end of the path from visible biases `base`, and their log weights."""
        machine, (visible, hidden) = self._machine(), self.weights_.shape
        chains = BlockChains(machine, visible, np.full((count, hidden), 0.5), rng, self.threads)
        start = np.logaddexp(0, base.astype(np.float64)).sum() + hidden * math.log(2)
        log_weights = np.full(count, start)
        chains.sweep(steps, (base, np.linspace(0, 1, steps + 1), log_weights))
        return chains, log_weights

    def _is_fitted(self) -> bool:
        return hasattr(self, "weights_")

    def _state(self) -> State:
        return {}, {_stored(name): np.asarray(getattr(self, name), np.float32) for name in _ARRAYS}

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        weights, visible, hidden, base = (
            finite_array(name, arrays[name]).astype(np.float32) for name in map(_stored, _ARRAYS)
        )
        Machine(weights, visible, hidden)
        Machine(weights, base, hidden)
        self.weights_, self.visible_bias_, self.hidden_bias_ = weights, visible, hidden
        self._base = base

    def _describe(self) -> dict[str, Any]:
        visible, hidden = self.weights_.shape
        return {"visible": visible, "hidden": hidden, "method": self.method}


def _stored(attribute: str) -> str:
    return attribute.strip("_")


def transformer_tags(tags: Any) -> Any:
    from sklearn.utils import TransformerTags

    tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
    tags.input_tags.sparse = tags.input_tags.positive_only = True
    return tags


def units(name: str, X: Any, width: int | None) -> np.ndarray:
    """Rows of values from 0 to 1, as float32."""
    if np.ma.is_masked(X):
        raise InputError(f"{name} has masked values, and an RBM needs them all; fill them in")
    rows = real_array(name, X.toarray() if hasattr(X, "toarray") else X)
    if rows.ndim != 2 or not rows.size or width not in (None, rows.shape[1]):
        expected = f"(rows, {width or 'units'})"
        raise InputError(f"{name} has the shape {rows.shape}; expected {expected}, and not empty")
    if rows.min() < 0 or rows.max() > 1:
        refuse(name, rows, (rows < 0) | (rows > 1), "out of range: scale the values to 0 to 1")
    return np.ascontiguousarray(rows, np.float32)
