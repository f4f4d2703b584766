"""Every tuning constant of the TRF, with its reason. They were chosen on validation text.

Code reads them as `settings.NAME` when it runs, so that tests can make the budgets small.
"""

from dataclasses import dataclass
from typing import NamedTuple

from trfkit._optim.stochastic import Gain

# Text

# Without a validation text, so many tokens are held out, within a share of the text. They are
# learnt in the end, unless the text is so large that they are a share that it can spare.
HELD_OUT_TOKENS, MAX_HELD_OUT_SHARE, HELD_OUT_PASSAGES = 30_000, 0.1, 16
SPARED_SHARE, MAX_HELD_OUT_TOKENS = 0.01, 100_000
MIN_TO_HOLD_OUT, MAX_HELD_OUT = 2000, 2000  # In sentences, for a field from zero.
# An unnormalised field is normalised for each length, so the longest does not follow outliers.
ALWAYS_NORMALIZED, NORMALIZED_SHARE, MAX_LONGEST = 100, 0.999, 512
SAMPLE_TOKENS = 1 << 21  # What needs its text in memory gets a sample of a longer one.
SMALL_ALPHABET = 256  # A sum over so few symbols is cheap.

# Features. A checkpoint keeps weights by position, so these decide which ones can resume.

LARGE_TEXT = 3_000_000  # Past this many words, contexts seen once are not worth their memory.
# Past so many tokens, enough of these recur for the default preset to take them too.
VERY_LARGE_TEXT = 30_000_000
FURTHER_FEATURES = "w[6:9] 2", "c[2]-[1]c[1]", "c[1]-[1]c[2]"
# Words seen once get classes of their own, each small enough to sum over at every rare word.
MIN_RARE, MAX_RARE_CLASS = 100, 30_000
DENSE_SHARE = 1 / 3  # Once so many classes follow a context, a whole row is faster than a search.
# A bound on training's peak memory. Most of a feature's bytes are in the conditional index.
BASE_BYTES, BYTES_PER_TOKEN, BYTES_PER_FEATURE, BYTES_WITHOUT_INDEX = 200 << 20, 80, 150, 50
BYTES_WHILE_COUNTING = 20  # For a feature.
TEXT_MEMORY = 0.05  # The share of the limit in which the text and its counts may wait.
BUCKET_LOAD = 0.6  # Fuller buckets spill, and a spill costs scoring another cache miss.

# The reference model's softmax

SOFTMAX_RATES = (0.5, 0.4, 0.3, 0.15, 0.05)  # AdaGrad's, for each pass.
BRIEF_RATES = (0.5, 0.25, 0.01)  # A large text gets two passes, in which the rate falls evenly.
VERY_LARGE_RATES = (0.8, 0.5, 0.25, 0.01)  # One with longer n-grams gains from a third.
RATES_BESIDE_POTENTIALS = (0.3, 0.3, 0.2, 0.1, 0.05)  # Higher ones self-normalise worse.
FIRST_SQUARE = 0.1  # Keeps AdaGrad's first steps in proportion to the gradient.
PIECE_TOKENS = 1 << 17  # Between two of these, Ctrl-C is heard.
TOKENS_BEFORE_THREADS = 1 << 16  # Batches start too small to share.
# Sparse features learn the text faster than other potentials, and would leave them nothing.
PASSES_ALONE = 6
POTENTIAL_RATE, DROPOUT = 0.1, 0.3
# L2 penalties. Long skips say little, and where many agree they are hard to self-normalise.
WORD_PENALTIES = {"n-gram": 0.5, "short skip": 2.0, "long skip": 24.0}
CLASS_PENALTIES = {"bigram": 2.0, "n-gram": 6.0, "short skip": 6.0, "long skip": 72.0}

# Held-out smoothing and mixing

COUNT_BANDS = (1, 2, 3, 6, 20, 100, 1000)  # Where each begins.
SMOOTHING_PRECISION = 100.0  # Of the prior on each change, since a few documents can sway a bin.
SMOOTHING_ITERATIONS, TUNING_TOKENS = 10, 500_000  # More of either gains little on new text.
MAX_SHARE_SEEN = 0.9  # With more of its distinct sentences in training, a text is not held out.
MIXING_ITERATIONS, MIXING_PRIOR_TOKENS = 25, 10

# The tilt

# The tokens that are drawn to normalise a model, from those of its text, and the most sentences.
MIN_DRAWN_TOKENS, DRAWN_PER_TOKEN, MAX_DRAWN_TOKENS, DRAWS = 200_000, 20, 2_500_000, 250_000
# One draw may weigh as much as a thousandth of them all, which adds 2% to the bound. A sample
# takes e^cap draws, and a higher cap gains little.
DRAWS_PER_WEIGHT, MAX_CAP = 1000, 3.5
MAX_BOUND = 0.2  # `normalize` adopts no looser one. It is 1% of perplexity at 20 words a line.
BATCH_TOKENS = 1 << 17  # For one thread or task.
POOL_CELLS = 5_000_000  # The features of the draws that joint SA goes through.
TILT_ITERATIONS, SA_BATCH, TILT_GAIN = 1000, 2048, Gain(5, 10, 1)
TILT_PRECISION = 1.0  # Of the prior on a weight.

# Low-rank potentials

VECTOR_PRIOR_COUNT = 3  # A word seen so often keeps half of its own vector after each pass.
# The penalty starts outside this share of the text's summaries, and rises as fast as the biases'
# errors do. A steep one further out lets words of one topic gain weight just inside it.
UNPENALIZED_SHARE, PENALTY_SLOPE = 0.8, 0.2
BIAS_UNITS = 64  # Four times as many cancel no more, and would be most of the time to score.
MIN_SUMMARY_VARIANCE = 0.01  # A tiny text spans few directions, and must not forbid the rest.
SAMPLED_SENTENCES, SAMPLED_WINDOWS = 2000, 40_000  # Enough for a covariance and that quantile.

# Sentence potentials

TOPIC_SMOOTHING = 5  # Added to a word's uses, so that the rarest do not take the singular vectors.
TOPIC_PRIOR_COUNT = 10  # A word seen so often has half of a full vector's square.
TOPICAL_RATE = 1e-3  # A word of this rate has half a vector, since common words have no topic.
# A line is common if it is this share of all, and so many more. Held-out text then has it too.
COMMON_LINE_SHARE, CHANCE_LINES = 0.01, 5
MIN_OWN_COUNT = 100  # A rarer word enters the network as its class.
FIRST_INPUT_SIZE = 0.1  # The units of a usual sentence then start short of saturation.

# Self-normalisation

# The Kalman filter's variances: of a weight at first, of what cannot be explained, and a floor
# that keeps common contexts learning while the particles move.
FIRST_VARIANCE, NOISE, MIN_VARIANCE = 0.05, 0.05, 1e-4
BIAS_RATE = 0.1
# A particle set's power and tempering: see src_c/trf/sampling/particles.h. Half of them draw
# from the field itself, and half look for where it outweighs q.
Temper = tuple[float, float]
REGRESSION_TEMPERS: tuple[Temper, ...] = ((1, 1), (1, 1), (1, 2), (1, 4))
# Small, short sets, since each round should meet the weights that the last one left.
REGRESSION_PARTICLES, HORIZON, ROUNDS_PER_STEP = 128, 40, 10
WINDOWS_PER_WORD = 3  # The residual has stopped falling by then,
WINDOWS_FOR_POTENTIALS = 3  # or after so many times more, if there are potentials to cancel too.

# Joint SA from zero

DAMPING = 4e-5  # The published μ, added to each variance.
MAX_ZETA_STEP = 1.0  # One visit to a rare length must not shut it out.
PATIENCE = 3  # Validations in a row that are worse than the best.
MIN_OFFSET = 100  # Of λ's gain, however few features a sentence holds.
SLICE_FEATURES = 500_000  # Pulling so many costs a twentieth of what an iteration's samples do.
MIN_AVERAGED = 50  # Steps. Fewer would miss some slices, and only lag behind λ.
SETTLING_GAIN = Gain(4, 100, 1)  # ζ's, once λ stays: falling as 1 / t makes ζ an average too.
MAX_DISAGREEMENT = 0.01  # In perplexity, between ζ and the normaliser, without a warning.
# A splice grows so many paths to so many words. See src_c/trf/sampling/pieces.h for the smoothings.
SPLICE_PATHS, SPLICE_SPAN, PIECE_SMOOTHINGS = 6, 12, (2.5, 0.15)
# Learnt features have this share of the iterations before any averaging, and Adam's usual memories.
LEARNING_SHARE, ADAM_RATE, ADAM_MEMORIES, WEIGHT_DECAY = 0.85, 0.003, (0.9, 0.99), 0.1
ADAM_BATCH = 256
SENTENCE_GAIN = Gain(4, 100, 1)  # Newton's step is 1, but chains take some 20 moves to answer.
SENTENCE_PRECISION = 3.0  # Of the prior on a weight. A small held-out text has few repeats.
MAX_SENTENCE_STEP = 2.0  # In standard deviations of the text's features, at a gain of 1.


class Moves(NamedTuple):
    """How often each kind of move is made, for each sample."""

    jump: float = 0
    sweep: float = 0
    plain_sweep: float = 0
    splice: float = 0
    repeat: float = 0


@dataclass(frozen=True)
class JointRecipe:
    iterations: int
    moves: Moves
    gains: tuple[Gain, Gain]  # Of λ and of ζ.
    validations: int
    particles: int  # For each validation.
    tolerance: float  # How much worse than at its best the held-out perplexity may end.
    chains: int = 100
    rounds: int = 1  # Samples from each chain in an iteration.
    chains_per_sentence: float = 0  # A larger text gets more, or one sample would move λ too far.
    # The features of one sentence push together, so a stable gain is inverse to their number. The
    # offset of λ's gain falls to this many times that number.
    offset_per_feature: float = 0
    averaged: float = 0  # The share of the iterations over which λ is averaged,
    settling: float = 0  # and that in which ζ then moves alone.
    penalty: float = 0  # μ, for each sentence,
    precision: float = 0  # or so many times the softmax's penalty, for the whole text.


PUBLISHED = JointRecipe(
    iterations=20_000,
    moves=Moves(jump=1, sweep=1),
    gains=(Gain(1, 3000, 0, 2000), Gain(1, 0, 0.6, 2000)),
    validations=20,
    particles=500,
    tolerance=0.01,
    chains=10,
    rounds=10,
    offset_per_feature=6,
    penalty=DAMPING,
)
FROM_ZERO = JointRecipe(
    iterations=10_000,
    moves=Moves(jump=1, sweep=1, splice=1, repeat=2),
    gains=(Gain(3, 3000, 1), Gain(1, 0, 0.6)),
    validations=10,
    particles=1024,
    tolerance=0.05,
    chains_per_sentence=1 / 420,
    offset_per_feature=15,
    averaged=0.45,
    settling=0.08,
    precision=2,
)

# Normalisers of unnormalised fields

PARTICLES = 20_000  # Perplexity is then good to about 0.1%.
PARTICLES_FROM_ZERO = 100_000  # A look-ahead proposes worse than a softmax.
PARTICLE_SETS, MAX_SET_SIZE = 10, 20_000  # Enough for an error; a larger set leaves the cache.
# A look-ahead is learnt in rounds of a few small sets. Its targets move, so variances stay high.
LOOK_AHEAD_ROUNDS, LOOK_AHEAD_SETS, LOOK_AHEAD_VARIANCE = 40, 4, 1e-3
LOOK_AHEAD_SENTENCES = 400  # Of the text, in each round. One that is 5% of its length comes often.
SAMPLING_PARTICLES = 128  # For each sentence that `sample` draws.
AIS_RUNS, AIS_STEPS = 16, 1000
CHEAP_AIS_RUNS = 128  # A sweep over a small alphabet costs little.
CHEAP_TRANSITIONS = 1 << 20  # The exact sum then costs less than the particles.

# The check for hidden mass

FEWER_PARTICLES = 5  # The second estimate has so many times fewer.
MAX_SHIFT = 0.005  # In perplexity, between the two.
MAX_GAP, ERRORS_APART = 1.0, 7  # Between their ln Z: three errors of the difference, and 1.
SEARCH_TEMPERS: tuple[Temper, ...] = (
    *((power, 1) for power in (1.1, 1.25, 1.5, 2, 4, 8)),
    *((1, tempering) for tempering in (2, 3, 4, 8)),
)
SEARCH_PARTICLES, SEARCH_ROUNDS = 256, 4  # One round misses heavy sentences that the next finds.
OPENED_LENGTH, OPENED_TEMPERING = 24, 2  # Long enough for a loop to show itself.
PHRASES, LOOPS = 20_000, 200  # The commonest that are tried as loops, and the best that are kept.
BLOCK_PHRASES = 4000  # The heaviest in each block of the text, among which repeats are sought.
PHRASE_SIZES = (4, 8, 16, 32)  # Of the text's heaviest phrases, which are tried in other places.
# A sentence is heavy if it outweighs its whole length, past the normaliser's error,
MAX_LOG_SHARE, ERRORS_OVER = 0.1, 3
# or if it far outweighs q's view of it and has a share of its length that is worth repairing.
MAX_SURPLUS, NOTABLE_LOG_SHARE = 6.0, -15.0
# Such a sentence fails the check only if it has about a thousandth of its length's weight. Missed
# altogether, a lighter one moves ln Z by less than the particles' own error, which is 0.01 or more.
# And context biases are a regression, so every search of a real field finds new ones down to e^-15:
# failing on those would fail every model. A repair still learns from them.
HARMFUL_LOG_SHARE = -7.0
REPAIRS, REPAIRS_FROM_ZERO = 4, 2
# The log share, for each word, that a heavy sentence is left with. Its variants then fall too.
REPAIRED_SHARE_PER_WORD = -2.0
# A class's lists are lowered while they gain so many nats on ln Z, which chance alone does not.
MAX_LIST_GAIN, LIST_STEPS = 5.0, 10
LIST_PARTICLES, FIRST_LIST_SETS, LIST_SETS = 64, 2, 32  # One set may lose its list by chance.
REPAIR_COOLINGS = (1, 1, 0.5, 0.25)
REPAIR_VARIANCE = 0.02  # Over a context's count, since the common ones serve other sentences too.

# Pruning and compacting

# How often new text has a feature that training saw once, where the counts cannot say.
USUAL_SINGLE_COUNT = 0.3
UNSEEN_SHARE = 0.5  # Of that, for a class that only fills a row.
UNDERFIT_SHARE = 0.4  # Of a rare feature's occurrences in real text, those that the model lacks.
COMPACT_LOSS = 0.009  # What a compact table may be expected to lose, in nats a token,
HIGHEST_USUAL_PRICE = 1e-9  # unless a small one would give up more than this to save a bit.
CELLS_PER_FEATURE, USUAL_BITS = 1.14, 14  # Roughly. A feature stays if it is worth so many bits.
LISTED_CELLS = 1.25  # A pattern with so few values for each feature is listed, and so exact.
# Chance matches are kept rare, even where the counts foretell hardly any failed look-ups.
CODES_PER_LEVEL, MIN_MISSES = 8, 0.01
