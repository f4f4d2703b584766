"""pyctcdecode, unchanged, with the real kenlm module and with trfkit in its place.

The speech is synthetic: see speech.py. Each model's two weights are chosen on the validation
sentences. A narrow beam shows how well word scores guide the search: a model whose early scores
misled it would lose more there.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

import trfkit.compat
from benchmarks import harness, speech

BEAMS = (100, 16, 4)
TUNING_BEAM = 16
WEIGHTS, BONUSES = (0.3, 0.5, 0.7, 1.0), (0.0, 1.5, 3.0)


def errors(references: list[str], hypotheses: list[str]) -> np.ndarray:
    pairs = zip(references, hypotheses, strict=True)
    return np.array([Levenshtein.distance(a.split(), b.split()) for a, b in pairs])


def decode(path: Path, adapter: bool, words: list[str], valid: Any, test: Any) -> Any:
    """In a process of its own, since `import kenlm` can mean only one thing in each."""
    if adapter:
        trfkit.compat.install()
    from pyctcdecode import build_ctcdecoder

    decoder = build_ctcdecoder(test[2], str(path), words)

    def valid_errors(setting: tuple[float, float]) -> int:
        decoder.reset_params(alpha=setting[0], beta=setting[1])
        return errors(valid[0], [decoder.decode(m, TUNING_BEAM) for m in valid[1]]).sum()

    alpha, beta = min(product(WEIGHTS, BONUSES), key=valid_errors)
    decoder.reset_params(alpha=alpha, beta=beta)
    results = {}
    for beam in BEAMS:
        start = time.process_time()
        texts = [decoder.decode(matrix, beam) for matrix in test[1]]
        results[beam] = texts, time.process_time() - start
    return alpha, beta, results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kenlm", type=Path, help="a file for the real module")
    parser.add_argument("models", type=Path, nargs="+", help="trfkit's, saved with as_is")
    parser.add_argument("--speech", type=Path, required=True, help="a folder to keep it in")
    parser.add_argument("--sentences", type=int, nargs=2, default=(60, 240), help="valid and test")
    arguments = parser.parse_args()
    from pyctcdecode import build_ctcdecoder

    harness.heading("Decoding synthetic speech")
    arguments.speech.mkdir(exist_ok=True)
    parts = zip(("valid", "test"), arguments.sentences, strict=True)
    valid, test = (speech.utterances(part, count, arguments.speech) for part, count in parts)
    words = list(trfkit.load(arguments.models[0]).vocabulary_)
    lengths = np.array([len(sentence.split()) for sentence in test[0]])
    harness.figure("Words", lengths.sum())
    harness.figure("Seconds of speech", sum(map(len, test[1])) / 50)
    plain = build_ctcdecoder(test[2])
    unaided = errors(test[0], [plain.decode(matrix, 1) for matrix in test[1]])
    harness.figure("No language model: WER %", 100 * unaided.sum() / lengths.sum())
    resamples = np.random.default_rng(0).integers(len(lengths), size=(10_000, len(lengths)))
    baseline = None
    for path in (arguments.kenlm, *arguments.models):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            job = pool.submit(decode, path, baseline is not None, words, valid, test)
            alpha, beta, results = job.result()
        print(f"{path.name}: alpha {alpha}, beta {beta}")
        for beam, (texts, seconds) in results.items():
            wrong = errors(test[0], texts)
            harness.figure(f"  beam {beam}: WER %", 100 * wrong.sum() / lengths.sum())
            harness.figure("    CPU seconds", seconds)
            changed = sum(a != b for a, b in zip(texts, results[BEAMS[0]][0], strict=True))
            harness.figure("    sentences unlike the widest beam's", changed)
        wrong = errors(test[0], results[BEAMS[0]][0])
        if baseline is None:
            baseline = wrong
            continue
        gaps = 100 * (wrong - baseline)[resamples].sum(axis=1) / lengths[resamples].sum(axis=1)
        low, high = np.quantile(gaps, (0.025, 0.975))
        print(f"  WER less KenLM's, paired 95% interval: {low:+.2f} to {high:+.2f}")


if __name__ == "__main__":
    main()
