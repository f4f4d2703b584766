"""A neural model's scores of librispeech, which take long enough to be worth keeping in a file."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from trfkit import asr

MODEL = "distilbert/distilgpt2"
PARTS = ("dev", "test")


def cached(path: Path) -> dict[str, np.ndarray]:
    """For each part, its scores and `PART_seconds` of CPU. What the file lacks is computed."""
    found = dict(np.load(path)) if path.exists() else {}
    if missing := [part for part in PARTS if part not in found]:
        import torch

        torch.set_num_threads(1)
        model = asr.NeuralLanguageModel(MODEL, bfloat16=True)
        for part in missing:
            texts = asr.read_nbest(harness.corpus(f"librispeech/{part}.nbest.tsv.xz")).texts
            start = time.process_time()
            found[part] = model.score_batch(texts)
            found[f"{part}_seconds"] = np.array(time.process_time() - start)
            with open(path, "wb") as file:
                np.savez(file, **found)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    cached(parser.parse_args().file)
