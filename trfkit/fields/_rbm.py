"""The restricted Boltzmann machine, its training by contrastive divergence, and the stack of them
that is a deep belief network."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, Progress, report
from trfkit._estimator import Estimator, State
from trfkit._io.text import Source
from trfkit._native.fields import Machine, update_weights
from trfkit._plots import check_picture, plot_tiles
from trfkit.fields import _sampling
from trfkit.fields._graph import finite_array, real_array, refuse
from trfkit.fields._sampling import Estimate, generator

MAX_UNITS = 1 << 16
MAX_EXACT_UNITS = 24
_ENUMERATED_AT_ONCE = 1 << 14
_AIS_ROUNDS = [128] * 8
_AIS_EFFECTIVE = 64
_AIS_STARTS = (1.0, 0.5, 0.0)  # Multiples of the log-odds of the data's rates.
_AIS_TRIAL_CHAINS = 32
_MEAN_RATE = 0.01
_ARRAYS = ("weights", "visible_bias", "hidden_bias", "base")


@dataclass(eq=False, repr=False)
class _LayeredModel(Estimator):
    """What `RBM` and `DBN` share: the arguments of training, and the methods of a transformer."""

    hidden: Any
    _: KW_ONLY
    method: str = "pcd"
    k: int = 1
    epochs: int = 30
    batch_size: int = 16
    learning_rate: float = 0.05
    l2: float = 0.0
    seed: int = 0
    threads: int | None = None

    def fit_transform(self: Any, X: Any, y: Any = None) -> np.ndarray:
        """Train on X, and return its `transform`."""
        return self.fit(X).transform(X)

    def plot_samples(self: Any, path: Source, *, shape: tuple[int, int] | None = None) -> None:
        """Draw 40 samples, as images of `shape` or square."""
        check_picture(path)
        plot_tiles(path, self.sample(40), shape)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


@dataclass(eq=False, repr=False)
class RBM(_LayeredModel):
    """A restricted Boltzmann machine: two layers of binary units, with edges only between them.

    It has ln p(v, h) = b·v + c·h + vᵀWh − ln Z. Training and `transform` take values from 0 to 1,
    and likelihoods need 0 or 1. Training runs in single precision on one thread.

    Args:
        hidden: The number of hidden units, up to 65,536.
        method: "pcd" keeps its chains between batches; "cd" restarts them at each batch's rows.
        k: Gibbs sweeps for each batch.
        epochs: Passes over the data. Persistent chains stop mixing once the weights are large, and
            more passes can then lower the likelihood, so choose this and `l2` on held-out rows.
        learning_rate: The first batch's; it falls in a straight line to 0.
        l2: A Gaussian prior on W. The objective is Σ −ln p + l2·ΣW².
    """

    _kind = "rbm"
    hidden: int = 256

    def fit(self, X: Any, y: Any = None, *, callback: Callback | None = None) -> "RBM":
        """Learn `weights_` (W), `visible_bias_` (b) and `hidden_bias_` (c). `y` is ignored."""
        epochs = checks.integer("epochs", self.epochs)
        rate = checks.number("learning_rate", self.learning_rate, 0, 100)
        trainer = ContrastiveDivergence(_units(X, None), self)
        for epoch in range(epochs):
            for t, rows in enumerate(trainer.epoch(), epoch * trainer.batches):
                trainer.step(rows, rate * (1 - t / (epochs * trainer.batches)))
            report(callback, self.method, epoch + 1, epochs)
        self._restore({}, dict(zip(_ARRAYS, trainer.arrays, strict=True)))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """p(h = 1 | v) for each row."""
        machine, rows = self._machine(), self._rows(X)
        return np.vstack(self._in_shares(machine.activate, rows))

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
        steps, rng = checks.integer("steps", steps, 1), generator(seed, self.seed)
        rounds = _AIS_ROUNDS if chains is None else [checks.integer("chains", chains, 2)]
        # The mean log weight is a lower bound on ln Z, and the tightest marks the easiest path.
        base = max(
            (share * self._base for share in _AIS_STARTS),
            key=lambda base: self._anneal(base, _AIS_TRIAL_CHAINS, steps, rng)[1].mean(),
        )
        log_weights = np.zeros(0)
        for count in rounds:
            log_weights = np.r_[log_weights, self._anneal(base, count, steps, rng)[1]]
            if (estimate := _sampling.summarise(log_weights)).effective_chains >= _AIS_EFFECTIVE:
                break
        return estimate

    def score_samples(self, X: Any, *, log_z: float | None = None) -> np.ndarray:
        """Each row's ln p. Unless given, ln Z is exact if it can be, and otherwise by AIS.

        An estimate from fewer than 16 effective chains is refused: make one with more `steps`, and
        give it as `log_z`. A mode that no chain finds makes the likelihood too high. scikit-learn's
        method of this name gives a pseudo-likelihood, so the two do not compare.
        """
        energies = self.free_energy(X)
        if log_z is None and min(self.weights_.shape) <= MAX_EXACT_UNITS:
            log_z = self.log_partition()
        elif log_z is None:
            log_z, _, effective = self.estimate_log_partition()
            if effective < _AIS_EFFECTIVE / 4:
                raise InputError(
                    f"AIS had only {effective:.0f} effective chains, so scores could be far too "
                    "high; run estimate_log_partition with more `steps=`, and give its value to "
                    "score_samples as `log_z=`"
                )
        return -energies - checks.number("log_z", log_z, -np.inf)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, count: int, *, sweeps: int = 1000, seed: int | None = None) -> np.ndarray:
        """Visible rows of 0 and 1, each from its own chain: `sweeps` to anneal, then as many."""
        self._require_fitted()
        count, sweeps = checks.integer("count", count, 1), checks.integer("sweeps", sweeps, 1)
        chains, _ = self._anneal(self._base, count, sweeps, generator(seed, self.seed))
        chains.sweep(sweeps)
        return chains.visible.astype(np.int32)

    def plot_filters(
        self, path: Source, *, shape: tuple[int, int] | None = None, count: int = 100
    ) -> None:
        """Draw the weights of the first `count` hidden units, as images of `shape` or square."""
        self._require_fitted()
        filters = self.weights_.T[: checks.integer("count", count, 1)]
        plot_tiles(path, filters, shape, signed=True)

    def _machine(self) -> Machine:
        self._require_fitted()
        arrays = self.weights_, self.visible_bias_, self.hidden_bias_
        return Machine(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def _rows(self, X: Any) -> np.ndarray:
        return _units(X, len(self.visible_bias_))

    def _in_shares(self, kernel: Any, rows: np.ndarray) -> list[np.ndarray]:
        parts = _sampling.shares(len(rows), self.weights_.size // 16, self.threads)
        return parallel.run(lambda part: kernel(rows[part]), parts)

    def _anneal(
        self, base: np.ndarray, count: int, steps: int, rng: np.random.Generator
    ) -> tuple["BlockChains", np.ndarray]:
        """Anneal from independent units with the biases `base`. Returns chains and log weights."""
        machine, (visible, hidden) = self._machine(), self.weights_.shape
        chains = BlockChains(machine, visible, np.full((count, hidden), 0.5), rng, self.threads)
        start = np.logaddexp(0, base.astype(np.float64)).sum() + hidden * math.log(2)
        log_weights = np.full(count, start)
        chains.sweep(steps, (base, np.linspace(0, 1, steps + 1), log_weights))
        return chains, log_weights

    def _is_fitted(self) -> bool:
        return hasattr(self, "weights_")

    def _state(self) -> State:
        arrays = self.weights_, self.visible_bias_, self.hidden_bias_, self._base
        return {}, {n: np.asarray(a, np.float32) for n, a in zip(_ARRAYS, arrays, strict=True)}

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        weights, visible, hidden, base = (
            finite_array(name, arrays[name]).astype(np.float32) for name in _ARRAYS
        )
        Machine(weights, visible, hidden)  # These check the shapes.
        Machine(weights, base, hidden)
        self.weights_, self.visible_bias_, self.hidden_bias_ = weights, visible, hidden
        self._base = base

    def _describe(self) -> dict[str, Any]:
        visible, hidden = self.weights_.shape
        return {"visible": visible, "hidden": hidden, "method": self.method}


@dataclass(eq=False, repr=False)
class DBN(_LayeredModel):
    """A deep belief network: an RBM on top, which drives directed layers of logistic units.

    `hidden` has the number of units in each hidden layer, from the bottom. The other arguments are
    `RBM`'s, and hold for every layer. `layers_` lists the RBMs. Training is greedy: there is no
    fine-tuning, and no likelihood for the whole stack.
    """

    _kind = "dbn"
    hidden: Sequence[int] = (256, 256)

    def fit(self, X: Any, y: Any = None, *, callback: Callback | None = None) -> "DBN":
        """Train each layer as an RBM on the mean activities of the one below. `y` is ignored."""
        if not isinstance(self.hidden, Sequence | np.ndarray) or not len(self.hidden):
            raise ParameterError(
                f"hidden must list the layers' sizes, such as (256, 256), not {self.hidden!r}"
            )
        sizes = [checks.integer("each of hidden", size, 1, MAX_UNITS) for size in self.hidden]
        layers: list[RBM] = []

        def relay(progress: Progress) -> object:
            return callback and callback(replace(progress, stage=f"layer {len(layers) + 1}"))

        for depth, size in enumerate(sizes):
            X = layers[-1].transform(X) if layers else X
            layers.append(self._layer(depth, size).fit(X, callback=relay))
        self.layers_ = layers
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The top layer's mean activities, from one pass upward."""
        self._require_fitted()
        for layer in self.layers_:
            X = layer.transform(X)
        return X

    def sample(self, count: int, *, sweeps: int = 1000, seed: int | None = None) -> np.ndarray:
        """Visible rows of 0 and 1: `RBM.sample` at the top, then one draw down each layer."""
        self._require_fitted()
        rng = generator(seed, self.seed)
        rows = self.layers_[-1].sample(count, sweeps=sweeps, seed=int(rng.integers(2**63)))
        for layer in reversed(self.layers_[:-1]):
            means = 0.5 + 0.5 * np.tanh((rows @ layer.weights_.T + layer.visible_bias_) / 2)  # σ
            rows = (rng.random(means.shape) < means).astype(np.int32)
        return rows

    def _layer(self, depth: int, size: int) -> RBM:
        seed = (checks.seed(self.seed) + depth) % 2**63
        return RBM(**self.get_params()).set_params(hidden=size, seed=seed)

    def _is_fitted(self) -> bool:
        return hasattr(self, "layers_")

    def _state(self) -> State:
        arrays = {
            f"{depth}.{name}": array
            for depth, layer in enumerate(self.layers_)
            for name, array in layer._state()[1].items()
        }
        return {"layers": len(self.layers_)}, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.layers_ = []
        for depth in range(checks.integer("layers", meta["layers"], 1)):
            own = {name.removeprefix(f"{depth}."): array for name, array in arrays.items()}
            layer = self._layer(depth, len(own["hidden_bias"]))
            layer._restore({}, own)
            if depth and len(layer.visible_bias_) != self.layers_[-1].hidden:
                raise InputError("its layers do not fit together")
            self.layers_.append(layer)

    def _describe(self) -> dict[str, Any]:
        sizes = ", ".join(str(len(layer.hidden_bias_)) for layer in self.layers_)
        return {"visible": len(self.layers_[0].visible_bias_), "hidden": sizes}


class BlockChains:
    """An RBM's Gibbs chains, which redraw a whole layer at once. `hidden` holds p(h | v)."""

    def __init__(
        self,
        machine: Machine,
        visible: int,
        hidden: np.ndarray,
        rng: np.random.Generator,
        threads: int | None,
    ) -> None:
        self._machine, self._threads = machine, threads
        self._streams = _sampling.streams(rng, len(hidden))
        self.hidden = hidden.astype(np.float32)
        self.visible = np.zeros((len(hidden), visible), np.float32)

    def sweep(self, sweeps: int, path: tuple[np.ndarray, ...] | None = None) -> None:
        """Move the chains. To anneal, `path` has the starting biases, the βs and log weights."""

        def work(part: slice, first: int, last: int) -> None:
            along = () if path is None else (path[0], path[1][first : last + 1], path[2][part])
            state = self.visible[part], self.hidden[part], self._streams[part]
            self._machine.sweep(*state, last - first, *along)

        cost = self.visible.shape[1] * (self.hidden.shape[1] + 16) // 16
        _sampling.advance(work, len(self.hidden), sweeps, cost, self._threads)


class ContrastiveDivergence:
    """Trains an RBM along E_batch[v hᵀ] − E_chains[v hᵀ], with h at its mean given v.

    Steps are taken as if the units were centred on their means μ and λ: ΔW uses (v − μ)(h − λ)ᵀ,
    and the biases give back ΔW λ and ΔWᵀ μ. The optimum is the same, but the weights no longer
    drift together to do the biases' work, which slows both learning and mixing.
    """

    def __init__(self, rows: np.ndarray, model: RBM) -> None:
        hidden = checks.integer("hidden", model.hidden, 1, MAX_UNITS)
        self._persistent = checks.choice("method", model.method, ("pcd", "cd")) == "pcd"
        self._k = checks.integer("k", model.k, 1)
        self._size = min(checks.integer("batch_size", model.batch_size, 1), len(rows))
        self._decay = 2 * checks.number("l2", model.l2) / len(rows)
        self._rows, self._rng = rows, np.random.default_rng(checks.seed(model.seed))
        self.batches = math.ceil(len(rows) / self._size)

        rates = (rows.sum(axis=0, dtype=np.float64) + 1) / (len(rows) + 2)
        base = np.log(rates / (1 - rates)).astype(np.float32)
        weights = 0.01 * self._rng.standard_normal((rows.shape[1], hidden), np.float32)
        self.arrays = weights, base.copy(), np.zeros(hidden, np.float32), base
        self._means = rates.astype(np.float32), np.full(hidden, 0.5, np.float32)
        self._machine = Machine(*self.arrays[:3])
        start = np.full((self._size, hidden), 0.5)
        self._chains = BlockChains(self._machine, rows.shape[1], start, self._rng, 1)

    def epoch(self) -> Iterator[np.ndarray]:
        """The rows in shuffled batches."""
        batches = np.array_split(self._rng.permutation(len(self._rows)), self.batches)
        return (self._rows[batch] for batch in reversed(batches))

    def step(self, rows: np.ndarray, rate: float) -> None:
        """Move the chains, and then the weights and biases along the gradient on `rows`."""
        activities = self._machine.activate(rows)
        if not self._persistent:
            self._chains.hidden[: len(rows)] = activities
        self._chains.sweep(self._k)

        weights, visible_bias, hidden_bias, _ = self.arrays
        count, visible_mean, hidden_mean = len(rows), *self._means
        steps = np.repeat(np.array([rate, -rate], np.float32) / count, count)
        hidden_mean += (_MEAN_RATE / count) * (activities - hidden_mean).sum(axis=0)
        hidden = np.concatenate([activities, self._chains.hidden[:count]]) - hidden_mean
        # The visible mean enters as a row of its own, so that the others keep their zeros.
        visible = np.concatenate([rows, self._chains.visible[:count], visible_mean[None]])
        scaled = np.concatenate([steps[:, None] * hidden, -(steps @ hidden)[None]])
        # This form of the decay stays stable however strong the prior is.
        update_weights(weights, 1 / (1 + rate * self._decay), visible, scaled)
        shares, overlaps = steps * (1 - hidden @ hidden_mean), visible @ visible_mean
        visible_bias += np.append(shares, -shares.sum()) @ visible
        hidden_bias += (steps * (1 - overlaps[:-1] + overlaps[-1])) @ hidden


def _units(X: Any, width: int | None) -> np.ndarray:
    """Rows of values from 0 to 1, as float32."""
    if np.ma.is_masked(X):
        raise InputError("X has masked values, and an RBM needs them all; fill them in")
    rows = real_array("X", X.toarray() if hasattr(X, "toarray") else X)
    if rows.ndim != 2 or not rows.size or width not in (None, rows.shape[1]):
        expected = f"(rows, {width or 'units'})"
        raise InputError(f"X has the shape {rows.shape}; expected {expected}, and not empty")
    if rows.min() < 0 or rows.max() > 1:
        refuse("X", rows, (rows < 0) | (rows > 1), "out of range: scale the values to 0 to 1")
    return np.ascontiguousarray(rows, np.float32)
