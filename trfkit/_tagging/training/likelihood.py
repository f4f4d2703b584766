"""A chain's conditional likelihood, and the stochastic passes that give L-BFGS a warm start.

Attributes overlap: a word's weights can rise while those of its bigrams fall, and no score changes.
Only the penalty curves the objective in such directions. Plain gradient steps never stray into
them, but preconditioned ones do, the more the further they travel, and then crawl back. So the
long way is covered by plain stochastic steps, and only the last of it is preconditioned.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._data.cluster import Portable
from trfkit._data.shards import Shard, Shards, Whole
from trfkit._io.checkpoint import Checkpoint
from trfkit._native import chain as native
from trfkit._optim.problem import Counts, Terms
from trfkit._tagging.chain.model import Chain, ChainWeights
from trfkit._tagging.chain.trellis import pad
from trfkit._tagging.training.dataset import Dataset, frequencies, take, useful_sequences

# Steps the weights, in place and with the given gain, through part of the data. Gives its loss.
Stage = Callable[[np.ndarray, float], float]

MEMO_BYTES = 32 << 20  # For keeping tokens' entries sorted by kind: about 300,000 tokens' worth.
THREAD_TOKENS = 2000  # With less work than this, a thread is not worth starting.
# Two threads share the stochastic steps of so many tokens; more would need unstable gains. Sharing
# changes the path, which with less data would show in the model.
SHARED_STEPS_TOKENS = 20_000
IIS_BOUND_RATIO = 1.5  # Each sequence's total is rounded up by at most this, so terms are few.
STEP_TOKENS = 200  # Enough to fill the vector lanes, and few enough for many steps in a pass.
WRONG_TOKENS = 8  # About how many of those the model gets wrong; their gradients add up.
RATE_SAMPLE = 100_000  # Entries enough to estimate the size of a token's features.
BEAM_LABELS = 100  # From here on, it pays for a step to weigh only each token's likely labels.
POOLINGS = 4  # How often in a pass the threads pool their weights, lest they drift apart.
# The rate grows as this power of the loss's fall. Noise from longer steps lingers where it is flat.
GROWTH_POWER, MAX_GROWTH = 0.5, 8
RELAPSE = 1.05  # A pass that multiplies the objective by this had steps that were too long.
# Against the steps' noise: over these last shares of the passes the gain falls to 0, and the
# weights are averaged.
FADING_SHARE, AVERAGED_SHARE = 0.3, 0.15


@dataclass(frozen=True)
class ChainLikelihood(Portable):
    """Σ -ln p(y|x) over one shard, as a function of the values of `weights`."""

    shard: Shard
    candidates: np.ndarray  # bool [sets, labels], for the labels that are not known
    weights: ChainWeights
    margins: np.ndarray
    local: bool
    threads: int
    given_bounds: np.ndarray | None = None  # A shard keeps the `_bounds` of the whole.

    precision = np.float32

    @classmethod
    def of(
        cls, chain: Chain, data: Dataset, margins: np.ndarray, threads: int
    ) -> Shards["ChainLikelihood"]:
        """One for each of the data's shards."""
        model = chain.weights, margins, chain.local, data.shards.threads(threads)
        candidates = data.coder.candidates()
        return data.shards.viewed(lambda shard: cls(shard, candidates, *model))

    @property
    def size(self) -> int:
        return len(self.weights.values)

    @property
    def group(self) -> int:
        """The most sequences that the kernel takes at once."""
        return 1 if self.weights.has_edges else native.GROUP

    @cached_property
    def order(self) -> np.ndarray:
        """The sequences' numbers, the longest first."""
        numbers = useful_sequences(self.shard)
        return numbers[np.argsort(-np.diff(self.shard.starts)[numbers], kind="stable")]

    @cached_property
    def chances(self) -> np.ndarray | None:
        """Each token's chance that a stochastic step looks at it, if steps can leave tokens out."""
        is_plain = self._is_complete and not self.local and not self.weights.has_edges
        return np.ones(len(self.shard.gold), np.float32) if is_plain else None

    def examples(self, *, dense_rows: bool = True) -> native.Examples:
        return native.Examples(
            self.weights.layout(dense_rows=dense_rows),
            self.shard.rows,
            self.shard.starts,
            self.shard.weights,
            self.shard.gold,
            pad(np.where(self.candidates, 0, -np.inf), 0, self.weights.columns),
            self.margins.astype(np.float32),
            pad(self.weights.graph, 0, self.weights.columns),
            self.local,
        )

    def split(self, threads: list[int]) -> list["ChainLikelihood"]:
        """Groups of sequences are dealt to shards just as the kernel deals them to its threads."""
        threads = threads[: -(-len(self.order) // self.group)]
        owners = np.arange(len(self.order)) // self.group % len(threads)
        return [
            replace(
                self,
                shard=take(self.shard, self.order[owners == owner]),
                threads=count,
                given_bounds=self._bounds[owners == owner],
            )
            for owner, count in enumerate(threads)
        ]

    def reach(self) -> np.ndarray:
        """Marks the weights that the shard's attributes have."""
        is_used = frequencies(self.weights.attributes, self.shard) > 0
        return np.repeat(np.append(is_used, True), np.diff(self.weights.offsets))

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        return self._kernel.evaluate(weights, self.order, "gradient", gradient)

    def loss_at_zero(self) -> float:
        """The loss with weights of 0, which is mostly that of equally likely labellings."""
        if not self._is_complete or self.margins.any() or self.weights.graph.any():
            return self.evaluate(np.zeros(self.size), np.empty(self.size))
        tokens = np.diff(self.shard.starts) * self.shard.weights.astype(np.float64)
        return float(tokens.sum() * np.log(self.weights.labels))

    def curvature(self, weights: np.ndarray, result: np.ndarray) -> float:
        """Σ value²·p(1 - p) for each weight: the Hessian's diagonal, were tokens independent."""
        return self._kernel.evaluate(weights, self.order, "curvature", result)

    @property
    def step_threads(self) -> int:
        return min(self.threads, 1 if len(self.shard.gold) < SHARED_STEPS_TOKENS else 2)

    def stages(self, decay: float, random: "np.random.Generator") -> list[Stage]:
        """A stochastic pass over the shard, in a random order. Threads pool after each stage."""
        has_beam = self.chances is not None and self.weights.labels >= BEAM_LABELS
        how = decay, self.chances, int(random.integers(2**63)), has_beam, self.step_threads

        def stage(bounds: np.ndarray, weights: np.ndarray, gain: float) -> float:
            return self._kernel.descend(weights, self.order, bounds, gain, *how)

        parts = np.array_split(random.permutation(self._steps), POOLINGS)
        return [partial(stage, part) for part in parts if len(part)]

    def rate(self) -> float:
        """The gain at which a stochastic step moves a wrong token's score by about 2.

        Its own gradient moves it by |x|², and that of each other wrong token by about |mean x|².
        """
        if not len(lengths := np.diff(self.shard.starts)[self.order]):
            return np.inf
        rows, weights = self.shard.rows, self.shard.weights
        count = min(len(rows.attributes), RATE_SAMPLE)
        sample = np.random.default_rng(0).integers(0, len(rows.attributes), count)
        values = np.ones(count) if rows.values is None else rows.values[sample].astype(np.float64)
        per_token = len(rows.attributes) / len(self.shard.gold) / max(count, 1)
        means = np.bincount(rows.attributes[sample], values) * per_token
        move = np.square(values).sum() * per_token + WRONG_TOKENS * np.square(means).sum()
        rate = float(2 / (max(move, 4) * weights[weights > 0].mean()))
        return rate * min(1, STEP_TOKENS / lengths.mean()) if self.chances is None else rate

    def counts(self) -> Counts:
        if not self._is_complete:
            raise ParameterError(
                "gis and iis cannot train with missing labels; leave `algorithm=` out"
            )
        values = self.shard.rows.values
        smallest = 1.0 if values is None else float(values.min(initial=1))
        return Counts(self._observed(self.order), float(self._bounds.max()), smallest)

    def terms(self) -> Terms:
        return Terms.dense(self.size, np.unique(self._bounds))

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        loss, gradient = 0.0, np.empty(self.size)
        columns = expected.reshape(self.size, len(self._classes)).T
        for column, (order, observed) in zip(columns, self._classes, strict=True):
            loss += self._kernel.evaluate(weights, order, "gradient", gradient)
            np.maximum(gradient + observed, 0, out=column)
        return loss

    @cached_property
    def _is_complete(self) -> bool:
        return bool(self.shard.gold.min(initial=0) >= 0)

    @cached_property
    def _kernel(self) -> native.LikelihoodKernel:
        useful = 1 + len(self.shard.gold) // THREAD_TOKENS
        return native.LikelihoodKernel(self.examples(), min(self.threads, useful), MEMO_BYTES)

    @cached_property
    def _steps(self) -> np.ndarray:
        """(first, end) rows that cut `order` into steps, whose lanes then finish together."""
        cuts, lengths = [0], np.diff(self.shard.starts)[self.order].tolist()
        while cuts[-1] < len(lengths):
            size = min(max(STEP_TOKENS // lengths[cuts[-1]], 1), self.group)
            cuts.append(min(cuts[-1] + size, len(lengths)))
        return np.column_stack([cuts[:-1], cuts[1:]])

    def _observed(self, order: np.ndarray) -> np.ndarray:
        result = np.empty(self.size)
        self._kernel.evaluate(np.zeros(self.size), order, "observed", result)
        return -result

    @cached_property
    def _bounds(self) -> np.ndarray:
        """For each sequence in order, a bound on the sum of any labelling's feature values.

        Sequences of like sums share the largest.
        """
        if self.given_bounds is not None:
            return self.given_bounds
        rows, starts = self.shard.rows, self.shard.starts
        running = rows.offsets[starts]
        if rows.values is not None:
            running = np.append(0, np.abs(rows.values).cumsum(dtype=np.float64))[running]
        totals = np.maximum((np.diff(running) + np.diff(starts) - 1)[self.order], 1e-30)
        ranks = np.floor(np.log(totals) / np.log(IIS_BOUND_RATIO))
        for rank in np.unique(ranks):
            totals[ranks == rank] = totals[ranks == rank].max()
        return totals

    @cached_property
    def _classes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The sequences that have each bound, and their observed counts."""
        members = (self.order[self._bounds == bound] for bound in np.unique(self._bounds))
        return [(own, self._observed(own)) for own in members]


@dataclass
class _Pace:
    """Lengthens stochastic steps as the loss falls, since it then grows flatter.

    Steps that are too long leave noise that L-BFGS is slow to remove, so such a pass is undone.
    """

    first: float = 0.0  # The passes' losses.
    latest: float = 0.0
    objective: float = 0.0  # The latest, with the penalty.
    most: float = MAX_GROWTH

    def growth(self, threads: int) -> float:
        """What the rate is multiplied by. Two threads each double their steps already."""
        fall = self.first / self.latest / threads if self.latest > 0 else 1.0
        return min(max(fall, 1.0) ** GROWTH_POWER, self.most)


def descend(
    stages_of_pass: Callable[["np.random.Generator"], Sequence[Stage]],
    first_rate: float,
    size: int,
    threads: int,
    l2: float,
    passes: int,
    seed: int,
    after_pass: Callable[[int], None],
    checkpoint: Checkpoint,
    chances: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """The weights after `passes` passes from zero, and an estimate of their objective.

    The gain is 1 / (1/rate + 2·l2·passes). The rate grows as the loss falls, and the gain fades at
    the end. `chances` are what the stages carry from pass to pass, for the checkpoint to keep.
    """
    random = np.random.default_rng(seed)
    weights, mean, averaged, done = np.zeros(size), np.zeros(size), 0, 0
    pace = _Pace()

    def state() -> dict[str, Any]:
        counts = {"done": done, "averaged": averaged, "random": random.bit_generator.state}
        arrays = {"weights": weights, "mean": mean} | (
            {} if chances is None else {"chances": chances}
        )
        return {"pace": vars(pace), **arrays, **counts}

    if saved := checkpoint.join("head start", state):  # The name that checkpoints have for it.
        weights[:], mean[:] = saved["weights"], saved["mean"]
        done, averaged, pace = saved["done"], saved["averaged"], _Pace(**saved.get("pace", {}))
        random.bit_generator.state = saved["random"]
        if chances is not None:
            chances[:] = saved.get("chances", 1)
    while done < passes:
        stages, loss, growth = stages_of_pass(random), 0.0, pace.growth(threads)
        # These two go by whole passes, so that they treat every shard alike.
        fading = min((1 - (done + 0.5) / passes) / FADING_SHARE, 1)
        is_averaged = done + 1 > (1 - AVERAGED_SHARE) * passes
        rate, before = first_rate * growth, weights.copy() if growth > 1 else None
        for k, stage in enumerate(stages):
            elapsed = done + (k + 0.5) / len(stages)
            loss += stage(weights, fading * rate / (1 + 2 * l2 * rate * elapsed))
            if is_averaged:
                mean += weights
                averaged += 1
        objective = loss + l2 * float(np.einsum("i,i", weights, weights))
        has_relapsed = not objective < RELAPSE * pace.objective
        if has_relapsed and before is not None and not is_averaged:
            weights[:], pace.most = before, max(growth / 2, 1.0)
        elif math.isfinite(objective):
            pace.first, pace.latest, pace.objective = pace.first or loss, loss, objective
        done += 1
        checkpoint.offer()
        after_pass(done)
    result = mean / averaged
    return result, pace.latest + l2 * float(np.einsum("i,i", result, result))


def stages_of(
    parts: Shards[ChainLikelihood], decay: float, random: "np.random.Generator"
) -> list[Stage]:
    """One pass over all the data. The weights go from shard to shard in a random order."""
    if isinstance(parts, Whole):
        return parts.get(0).stages(decay, random)

    def visit(number: int, seed: int, weights: np.ndarray, gain: float) -> float:
        work = partial(_pass_over, weights.astype(np.float32), gain, decay, seed)
        weights[:], loss = parts.at(number, work)
        return loss

    numbers = random.permutation(len(parts)).tolist()
    return [partial(visit, number, int(random.integers(2**63))) for number in numbers]


def _pass_over(
    start: np.ndarray, gain: float, decay: float, seed: int, part: ChainLikelihood
) -> tuple[np.ndarray, float]:
    weights = start.astype(np.float64)
    loss = sum(stage(weights, gain) for stage in part.stages(decay, np.random.default_rng(seed)))
    return weights.astype(np.float32), loss
