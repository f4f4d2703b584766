"""TRF training cut short in each of its stages, and the call that resumes it.

`python -m tests.released.interrupted` saves the checkpoints that the present format's folder lacks.
"""

import contextlib
import tempfile
from pathlib import Path
from unittest import mock

import trfkit
from tests.released import zoo

VECTORS = "w[1:2]\nvectors rank=16 reach=3\n"
# For each name: the features, `init`, and the stage in which training was stopped.
RUNS = {
    "trf-in-local-start": ("default", "local", "local start"),
    "trf-in-flattening": ("default", "local", "flattening"),
    "trf-in-joint-sa": ("default", "local", "joint SA"),
    "trf-vectors-in-local-start": (VECTORS, "local", "local start"),
    "trf-vectors-in-flattening": (VECTORS, "local", "flattening"),
    "trf-vectors-in-joint-sa": (VECTORS, "local", "joint SA"),
    "trf-in-reference-model": ("default", "local", "reference model"),
    "trf-zero-in-joint-sa": ("paper", "zero", "joint SA"),
}


def fit(name, checkpoint, callback=None):
    features, init, _ = RUNS[name]
    with tempfile.TemporaryDirectory() as folder:
        if features is VECTORS:
            (features := Path(folder, "features")).write_text(VECTORS)
        model = trfkit.TRFLanguageModel(
            features, classes=2, init=init, max_iterations=40, threads=1
        )
        return model.fit(zoo.TEXT, checkpoint=checkpoint, callback=callback)


def cut_short(name, checkpoint):
    def stop(progress):
        if progress.stage == RUNS[name][2] and 0 < progress.done < progress.total:
            raise KeyboardInterrupt

    saving_every_step = mock.patch("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    with saving_every_step, contextlib.suppress(KeyboardInterrupt):
        fit(name, checkpoint, stop)


if __name__ == "__main__":
    for name in "trf-in-reference-model", "trf-zero-in-joint-sa":  # Today's stages that save.
        if not (path := zoo.PRESENT / f"{name}.checkpoint").exists():
            cut_short(name, path)
