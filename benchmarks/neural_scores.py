"""A neural model's scores of librispeech, which take long enough to be worth keeping in a file."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trfkit import asr
from trfkit._io.output import replacing_compressed

MODEL = "distilbert/distilgpt2"
_BATCH = 2_000  # Sentences between saves, so that an interrupted run loses little.


class CachedNeuralModel:
    """Scores on one thread, and remembers each sentence's score and its share of the CPU time."""

    def __init__(self, path: Path, bfloat16: bool) -> None:
        self.path = path
        self.bfloat16 = bfloat16
        self.known: dict[str, tuple[float, float]] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            score, seconds, text = line.decode().split("\t")
            self.known[text] = float(score), float(seconds)

    def score_batch(self, texts: Sequence[str]) -> np.ndarray:
        if missing := [text for text in dict.fromkeys(texts) if text not in self.known]:
            self._learn(missing)
        return np.array([self.known[text][0] for text in texts])

    def cpu_seconds(self, texts: Sequence[str]) -> float:
        """What scoring these sentences cost, when it was done."""
        self.score_batch(texts)
        return sum(self.known[text][1] for text in set(texts))

    def _learn(self, texts: list[str]) -> None:
        import torch

        torch.set_num_threads(1)
        model = asr.NeuralLanguageModel(MODEL, bfloat16=self.bfloat16)
        for at in range(0, len(texts), _BATCH):
            batch, start = texts[at : at + _BATCH], time.process_time()
            scores = model.score_batch(batch).tolist()
            share = (time.process_time() - start) / len(batch)
            self.known |= {text: (score, share) for text, score in zip(batch, scores, strict=True)}
            with replacing_compressed(self.path) as file:
                for text, (score, seconds) in self.known.items():
                    file.write(f"{score}\t{seconds}\t{text}\n".encode())
