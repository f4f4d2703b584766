"""The tagger's tuning constants. Limits on input stand beside the code that enforces them."""

# Memory and threads.
BATCH_TOKENS = 20_000  # Enough to hide Python's cost for each batch.
BATCH_CHARACTERS = 100_000  # About as many tokens of raw text.

# Reading a file.
HEAD_BYTES = 1 << 14  # Enough lines to show a layout, and few enough to read twice.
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
