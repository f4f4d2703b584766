"""Which checkpoints belong to a training run."""

from trfkit._checkpoint import Checkpoint
from trfkit._io.text import Source
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.run import Run

# The first release named a run by its recipe of joint SA too. These must never change.
_GAIN = "scale", "offset", "exponent", "switch"
_FIRST_RECIPE = {
    "iterations": (20_000, 400),
    "validations": (20, 4),
    "particles": (500, 4000),
    "moves": ((1, 1, 0, 0), (0.25, 0.1, 0, 1)),
    "gains": tuple(
        [dict(zip(_GAIN, gain, strict=True)) for gain in gains]
        for gains in (
            [(1, 3000, 0, 2000), (1, 0, 0.6, 2000)],
            [(1, 10_000, 0.0, float("inf")), (1, 500, 1, float("inf"))],
        )
    ),
    "scaled_gain": (True, False),
    "penalty": (4e-5, 0),
    "least_count": (0, 20),
    "least_rate": (0, 5e-4),
    "tolerance": (0.01, 0),
}


def of(
    path: Source | None, run: Run, text: Corpus, valid: Corpus | None, iterations: int | None
) -> Checkpoint:
    """A run is named by what its user chose, so that it resumes when the recipes have changed."""
    field, is_local = run.field, run.field.proposal is not None
    lines, seeds = field.layout.templates.lines, {"path": run.seeds.path}
    texts = [array for part in (text, valid) if part for array in (part.words, part.offsets)]
    recipe: dict[str, object] = {name: both[is_local] for name, both in _FIRST_RECIPE.items()}
    if iterations is not None:
        recipe["iterations"] = iterations
    return Checkpoint(
        path,
        (lines, is_local, iterations, seeds),
        (*texts, field.layout.class_starts, field.weights),
        earlier=[(lines, recipe, seeds, min(max(4, run.threads), 100))],
    )
