"""The tagger's tuning constants. Limits on input stand beside the code that enforces them."""

from typing import Any

# Memory and threads.
BATCH_TOKENS = 20_000  # Enough to hide Python's cost for each batch.
BATCH_CHARACTERS = 100_000  # About as many tokens of raw text.
TRELLIS_CELLS = 1 << 20  # 4 MB of scores at a time, however many labels there are.
MEMO_BYTES = 32 << 20  # For keeping tokens' entries sorted by kind: about 300,000 tokens' worth.
FEW_SEQUENCES = 1000  # About a batch: up to here, threads would have nothing to share.
THREAD_TOKENS = 2000  # With less work than this, a thread is not worth starting.

# Reading a file.
HEAD_BYTES = 1 << 14  # Enough lines to show a layout, and few enough to read twice.
LONG_SEQUENCE = 2000  # More tokens than any sentence, and than most documents.
LABEL_USES = 20  # With this many tokens to a label, one that only the first line has is odd.
NEW_LABELS = 0.1  # Of a test file's tokens. Rare labels that training missed come to far fewer.
TAILORING_SHARE = 0.005  # A finer tokeniser must mend more spans than slips of the mouse spoil.

# Knowledge from outside. A vector's length sets how lightly its weights are penalised beside those
# of the templates' attributes, each of which has the value 1.
CLASS_REACH = 2  # The neighbours on each side whose classes a token sees.
VECTOR_LENGTH = 4.0
ENCODER_LENGTH = 4.0
ENCODER_DEPTHS = 0.25, 0.75  # Lower layers know little context, and higher ones serve pretraining.
ENCODER_WINDOW = 512  # Pieces. Attention costs their square, and entities need no more context.
ENCODER_MARGIN = 0.125  # The share of a window, at each side, that is there only as context.
ENCODER_PIECES = 1024  # At a time: enough for fast matrix products, and few enough for the cache.

# Tuning. An event is a span, or a token if there are none.
FOLDS = 5
MARGIN = 5.0  # In nats. Three times as much does no better.
MIN_EVENTS, ENOUGH_EVENTS = 30, 3000  # With the second, F1's standard error is under a point.
PENALTY_STEP, PENALTY_STEPS = 4, 4
BIASES = [step / 4 for step in range(-4, 25)]
BIAS_SMOOTHING = 0.35
MIN_GAIN = 0.001  # A setting that gains less is not worth leaving the usual one for.

# Which pairs get a weight.
FEW_LABELS = 100  # With more, most transitions never occur, and weighing them all is slow.

# Each trainer's `algorithm_options`, with their defaults. A plateau of None is chosen below.
_QUASI_NEWTON = {"memory": 10, "plateau": None, "period": 10, "sgd_passes": 20}
OPTIONS: dict[str, dict[str, Any]] = {
    "lbfgs": _QUASI_NEWTON,
    "owlqn": _QUASI_NEWTON,
    **{
        name: {"plateau": 0.0, "period": 10}
        for name in ("cg-prp", "cg-fr", "steepest", "iis", "gis")
    },
    "sgd": {"rate": None, "period": 10},
    "perceptron": {"averaging": True},
    "pa": {"c": 1.0, "variant": 1, "error_sensitive": True, "averaging": True},
    "arow": {"variance": 1.0, "gamma": 1.0, "averaging": True},
    "max-margin": {"rate": None, "period": 10, "averaging": True},
}

# Batch trainers.
TOLERANCE = 1e-4  # The gap to the optimum, as a share of the objective, that counts as none.
PLATEAU = 1e-5  # CRFsuite's: stop when a period of iterations gains less than this share.
PLATEAU_AFTER_HEAD_START = 1e-4  # There, ten iterations gain more than all the later ones.
IIS_BOUND_RATIO = 1.5  # Each sequence's total is rounded up by at most this, so terms are few.
# Smaller data converges in no time anyway, and a stochastic pass over it has too few steps.
LARGE_TOKENS, LARGE_SEQUENCES = 20_000, 500

# L-BFGS's stochastic head start.
STEP_TOKENS = 200  # Enough to fill the vector lanes, and few enough for many steps in a pass.
WRONG_TOKENS = 8  # About how many of those the model gets wrong; their gradients add up.
# The rate grows as this power of the loss's fall. Noise from longer steps lingers where it is flat.
GROWTH_POWER, MAX_GROWTH = 0.5, 8
RELAPSE = 1.05  # A pass that multiplies the objective by this had steps that were too long.
RATE_SAMPLE = 100_000  # Entries enough to estimate the size of a token's features.
BEAM_LABELS = 100  # From here on, it pays for a step to weigh only each token's likely labels.
POOLINGS = 4  # How often in a pass the threads pool their weights, lest they drift apart.
# Against the steps' noise: over these last shares of the passes the gain falls to 0, and the
# weights are averaged.
FADING_SHARE, AVERAGED_SHARE = 0.3, 0.15
# The preconditioner is this share of the Hessian's diagonal, and at most this many times the
# penalty's curvature, so that the directions in which attributes overlap are not made too flat.
CURVATURE_DAMPING, CURVATURE_CAP = 0.6, 300

# Online trainers. Those without a penalty may never settle, so they get fewer passes.
EPOCHS = {"sgd": 100, "max-margin": 100, "perceptron": 30, "pa": 30, "arow": 30}
ONLINE_TOLERANCE = 1e-3  # Looser than the batch trainers', for a pass's objective is noisy.
CALIBRATION_SEQUENCES = 1000  # CRFsuite's sample for choosing the first rate.
CALIBRATION_STEPS = 8  # On noisy data the least loss is at the rate 0, which would learn nothing.
