"""The likelihood of a corpus, and its head start, a shard at a time."""

from functools import partial
from operator import add

import numpy as np

from trfkit._optim.sharded import SummedLikelihood
from trfkit._tagging.chain.model import ChainWeights
from trfkit._tagging.training import head_start
from trfkit._tagging.training.corpus import ShardedDataset
from trfkit._tagging.training.objective import ChainLikelihood


class StreamedLikelihood:
    def __init__(
        self,
        data: ShardedDataset,
        weights: ChainWeights,
        margins: np.ndarray,
        local: bool,
        threads: int,
    ) -> None:
        self.data, self.weights, self.size = data, weights, len(weights.values)
        self._threads = data.shards.threads(threads)
        model = weights, margins, local, self._threads
        self.parts = data.shards.viewed(lambda shard: ChainLikelihood(shard, *model))

    def summed(self) -> SummedLikelihood:
        return SummedLikelihood(self.parts, ChainLikelihood.precision, _reach)

    def course(self, decay: float) -> head_start.Course:
        """The weights go from shard to shard in a random order."""

        def stage(number: int, seed: int, weights: np.ndarray, gain: float) -> float:
            work = partial(_descend, weights.astype(np.float32), gain, decay, seed)
            weights[:], loss = self.parts.at(number, work)
            return loss

        def stages(random: "np.random.Generator") -> list[head_start.Stage]:
            numbers = random.permutation(len(self.parts)).tolist()
            return [partial(stage, number, int(random.integers(2**63))) for number in numbers]

        rate = self.parts.total(head_start.rate_of, min)
        return head_start.Course(self.size, rate, self._threads, stages)

    def loss_at_zero(self) -> float:
        return self.parts.total(ChainLikelihood.loss_at_zero, add)


Likelihood = ChainLikelihood | StreamedLikelihood


def _reach(part: ChainLikelihood) -> np.ndarray:
    is_used = part.data.frequencies(part.weights.attributes) > 0
    return np.repeat(np.append(is_used, True), np.diff(part.weights.offsets))


def _descend(
    start: np.ndarray, gain: float, decay: float, seed: int, part: ChainLikelihood
) -> tuple[np.ndarray, float]:
    weights, random = start.astype(np.float64), np.random.default_rng(seed)
    stages = head_start.stages_of(part, head_start.steps_of(part), decay, random)
    loss = sum(stage(weights, gain) for stage in stages)
    return weights.astype(np.float32), loss
