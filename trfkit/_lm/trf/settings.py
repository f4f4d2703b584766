"""Every tuning constant of the TRF, with its reason. They were chosen on validation text.

Code reads them as `settings.NAME` when it runs, so that tests can make the budgets small.
"""

from dataclasses import dataclass

from trfkit._optim.stochastic import Gain

# Text

# Without a validation text, this share is held out, if there are enough sentences to spare it.
HELD_OUT_SHARE, MOST_HELD_OUT, LEAST_TO_HOLD_OUT = 0.01, 2000, 2000
# The normaliser's cost grows with the longest length, so that does not follow a few outliers.
ALWAYS_NORMALIZED, NORMALIZED_SHARE, MAX_LONGEST = 100, 0.999, 512
SMALL_ALPHABET = 256  # A sum over so few symbols is cheap.

# Features. A checkpoint keeps weights by position, so these decide which ones can resume.

LARGE_TEXT = 3_000_000  # Past this many words, contexts seen once are not worth their memory.
# Words seen once get classes of their own, each small enough to sum over at every rare word.
FEWEST_RARE, LARGEST_RARE_CLASS = 100, 30_000
DENSE_SHARE = 1 / 3  # Once so many classes follow a context, a whole row is faster than a search.
# A bound on training's peak memory. Most of a feature's bytes are in the conditional index.
BASE_BYTES, BYTES_A_TOKEN, BYTES_A_FEATURE, BYTES_WITHOUT_INDEX = 200 << 20, 80, 150, 50
USABLE_MEMORY = 0.8  # The rest is for threads' stacks and for other programs.
MOST_INDEXED_FEATURES = 20_000_000  # Past this, the conditional index would outweigh the field.
BUCKET_LOAD = 0.6  # Fuller buckets spill, and a spill costs scoring another cache miss.

# The local start

LOCAL_RATES = (0.5, 0.4, 0.3, 0.15, 0.05)  # AdaGrad's, for each pass.
RATES_BESIDE_POTENTIALS = (0.3, 0.3, 0.2, 0.1, 0.05)  # Higher ones flatten worse.
FIRST_SQUARE = 0.1  # Keeps AdaGrad's first steps in proportion to the gradient.
PIECE_TOKENS = 1 << 19  # Between two of these, Ctrl-C is heard.
# Sparse features learn the text faster than other potentials, and would leave them nothing.
PASSES_ALONE = 4
POTENTIAL_RATE, DROPOUT = 0.1, 0.3
# L2 penalties. Long skips say little, and where many agree they make q hard to flatten.
WORD_PENALTIES = {"n-gram": 0.5, "short skip": 2.0, "long skip": 24.0}
CLASS_PENALTIES = {"bigram": 2.0, "n-gram": 6.0, "short skip": 6.0, "long skip": 72.0}

# Low-rank potentials

VECTOR_PRIOR_COUNT = 3  # A word seen so often keeps half of its own vector after each pass.
# The penalty starts outside this share of the text's summaries, and rises faster than loops gain.
UNPENALIZED_SHARE, PENALTY_SLOPE = 0.995, 1.5
LEAST_SUMMARY_VARIANCE = 0.01  # A tiny text spans few directions, and must not forbid the rest.
SAMPLED_SENTENCES, SAMPLED_WINDOWS = 2000, 40_000  # Enough for a covariance and that quantile.

# Flattening

# The Kalman filter's variances: of a weight at first, of what cannot be explained, and a floor
# that keeps common contexts learning while the particles move.
FIRST_VARIANCE, NOISE, LEAST_VARIANCE = 0.05, 0.05, 1e-4
COUNTERWEIGHT_RATE = 0.1
# A swarm's power and tempering: see src_c/trf/sampling/particles.h. Half of them draw from the
# field itself, and half look for where it outweighs q.
Temper = tuple[float, float]
FLATTENING_TEMPERS: tuple[Temper, ...] = ((1, 1), (1, 1), (1, 2), (1, 4))
# Small, short swarms, since each round should meet the weights that the last one left.
FLATTENING_PARTICLES, HORIZON, ROUNDS_A_STEP = 128, 40, 10
WINDOWS_A_WORD = 3  # The residual has stopped falling by then,
WINDOWS_FOR_POTENTIALS = 3  # or after so many times more, if there are potentials to cancel too.
FEATURES_A_WORD = 12  # Gives the size of a text that is no longer at hand.

# Joint SA

SA_SENTENCES = 100  # K
DAMPING = 4e-5  # μ, added to each variance.
LARGEST_ZETA_STEP = 1.0  # One visit to a rare length must not shut it out.
PATIENCE = 3  # Validations in a row that are worse than the best.
# The features of one sentence push together, so a stable gain is inverse to their number. The
# published gain suits about 500, and would crawl with a few letters'.
OFFSET_A_FEATURE, LEAST_OFFSET = 6, 100
LARGEST_DISAGREEMENT = 0.01  # In perplexity, between ζ and the normaliser, without a warning.


@dataclass(frozen=True)
class Recipe:
    iterations: int
    validations: int
    particles: int  # For each validation.
    # How often, for each sample: the local jump, the sweep, the plain sweep and regrowth.
    moves: tuple[float, float, float, float]
    gains: tuple[Gain, Gain]  # Of λ and of ζ.
    scaled_gain: bool  # Whether λ's may rise where a sentence holds few features.
    penalty: float
    # Rarer features keep their weights, since one sample would move them too far.
    least_count: int
    least_rate: float  # A count for each sentence.
    tolerance: float  # How much worse than at its best the held-out perplexity may end.


PUBLISHED = Recipe(
    iterations=20_000,
    validations=20,
    particles=500,
    moves=(1, 1, 0, 0),
    gains=(Gain(1, 3000, 0, 2000), Gain(1, 0, 0.6, 2000)),
    scaled_gain=True,
    penalty=DAMPING,
    least_count=0,
    least_rate=0,
    tolerance=0.01,
)
AFTER_LOCAL_START = Recipe(
    iterations=400,
    validations=4,
    particles=4000,
    moves=(0.25, 0.1, 0, 1),
    gains=(Gain(1, 10_000), Gain(1, 500, 1)),
    scaled_gain=False,
    penalty=0,
    least_count=20,
    least_rate=5e-4,
    tolerance=0,
)

# Normalisers

PARTICLES = 20_000  # Perplexity is then good to about 0.1%.
SWARMS, LARGEST_SWARM = 10, 20_000  # Enough for an error; a larger swarm leaves the cache.
SAMPLING_PARTICLES = 128  # For each sentence that `sample` draws.
AIS_RUNS, AIS_STEPS = 16, 1000
CHEAP_AIS_RUNS = 128  # A sweep over a small alphabet costs little.
CHEAP_TRANSITIONS = 1 << 20  # The exact sum then costs less than the particles.

# The check for hidden mass

FEWER_PARTICLES = 5  # The second estimate has so many times fewer.
LARGEST_SHIFT = 0.005  # In perplexity, between the two.
LARGEST_GAP, ERRORS_APART = 1.0, 7  # Between their ln Z: three errors of the difference, and 1.
SEARCH_TEMPERS: tuple[Temper, ...] = (
    *((power, 1) for power in (1.1, 1.25, 1.5, 2, 4, 8)),
    *((1, tempering) for tempering in (2, 3, 4, 8)),
)
SEARCH_PARTICLES = 256
OPENED_LENGTH, OPENED_TEMPERING = 24, 2  # Long enough for a loop to show itself.
PHRASES, LOOPS = 20_000, 200  # The commonest that are tried as loops, and the best that are kept.
# A sentence is heavy if it outweighs its whole length, past the normaliser's error,
LARGEST_LOG_SHARE, ERRORS_OVER = 0.1, 3
# or if it far outweighs q's view of it and has a share of its length that is worth flattening.
LARGEST_SURPLUS, NOTABLE_LOG_SHARE = 6.0, -15.0
HARMFUL_LOG_SHARE = -7.0
REPAIRS = 6
REPAIR_COOLINGS = (1, 1, 0.5, 0.25)
REPAIR_VARIANCE = 0.02  # Over a context's count, since the common ones serve other sentences too.
