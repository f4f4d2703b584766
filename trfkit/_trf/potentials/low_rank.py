"""Low-rank pair potentials. See src_c/trf/potentials/low_rank_simd.c."""

import numpy as np

from trfkit._lm.shards import ShardedText
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.features.layout import Layout
from trfkit._trf.potentials.base import Options, Shapes, WordPotential

_RANK_STEP, _MAX_RANK = 16, 256


class LowRank(WordPotential):
    prefix, kernel = "vector_", "low_rank"

    @classmethod
    def check(cls, options: Options) -> None:
        if options.keys() != {"rank", "reach"}:
            raise ValueError("expected a line like `vectors rank=32 reach=8`")
        rank, reach = options["rank"], options["reach"]
        if rank % _RANK_STEP or not 0 < rank <= _MAX_RANK or not 0 < reach <= native.MAX_REACH:
            raise ValueError(
                f"the rank must be a multiple of {_RANK_STEP} up to {_MAX_RANK}, "
                f"and the reach from 1 to {native.MAX_REACH}"
            )

    @classmethod
    def shapes(cls, layout: Layout, options: Options) -> Shapes:
        rank = options["rank"]
        rows, units = (layout.end + 1 + layout.classes, rank), min(4 * rank, _MAX_RANK)
        return {
            "inputs": rows,
            "outputs": rows,
            "gates": (options["reach"], rank),
            "slopes": rows,
            "hidden": (rank + 1, units),
            "heads": (layout.classes + 1, units),
            "fence": (rank + 1, rank),  # The penalty's whitening, under its name in model files.
            "radius": (1,),
        }

    def initialize(self, rng: "np.random.Generator") -> None:
        inputs, gates, hidden = (self.arrays[name] for name in ("inputs", "gates", "hidden"))
        # A word's own vector is small, so that a rare word stands for its class and not for noise.
        scales = np.where(np.arange(len(inputs)) <= self.layout.end, 0.1, 1)[:, None]
        inputs[:] = rng.normal(0, 0.1, inputs.shape) * scales
        gates[:] = np.abs(rng.normal(0, 1, gates.shape)) / np.arange(1, len(gates) + 1)[:, None]
        hidden[:] = rng.normal(0, self.options["rank"] ** -0.5, hidden.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.options["rank"], self.arrays["heads"].shape[1]

    @property
    def square_count(self) -> int:
        return sum(len(self.arrays[name]) for name in ("inputs", "outputs", "gates"))

    def after_pass(self, text: ShardedText) -> None:
        """Shrink toward the class's. Rare words that met once would call for each other."""
        counts = text.word_counts(self.layout.end)[:, None]
        for name in ("inputs", "outputs"):
            self.arrays[name][: len(counts)] *= counts / (counts + settings.VECTOR_PRIOR_COUNT)

    def before_flattening(self, text: ShardedText, rng: "np.random.Generator") -> None:
        """Set the penalty to start outside most of the text's values of H."""
        sample = text.sample(settings.SAMPLE_TOKENS, rng)
        sample = sample.take(rng.permutation(len(sample))[: settings.SAMPLED_SENTENCES])
        windows = self.layout.windows(sample)[: settings.SAMPLED_WINDOWS]
        summaries = self.native.read(self.layout.native, windows, self.options["rank"])
        centre = summaries.mean(axis=0, dtype=np.float64)
        variances, axes = np.linalg.eigh(np.cov(summaries.T))
        deviations = np.sqrt(np.maximum(variances, settings.MIN_SUMMARY_VARIANCE))
        whitening = settings.PENALTY_SLOPE * axes / deviations
        self.arrays["fence"][:] = np.vstack([whitening, -centre @ whitening])
        distances = np.linalg.norm((summaries - centre) @ whitening, axis=1)
        self.arrays["radius"][:] = np.quantile(distances, settings.UNPENALIZED_SHARE)
