"""The digits and the grids behind the random fields' figures and pictures."""

import lzma
from pathlib import Path

import numpy as np

from benchmarks import harness
from trfkit.fields import Ising

FOLDS = 5
METHODS = ("likelihood", "pseudo-likelihood", "stochastic")
COUNTS = (500, 5000, 50_000)


def digits(fold: int, folder: Path | None = None) -> tuple[np.ndarray, ...]:
    """Training images and labels, then the fold's. The file is sorted, so folds are interleaved."""
    path = (folder or harness.corpus("mnist5k_binary")) / "digits.tsv.xz"
    lines = lzma.decompress(path.read_bytes()).splitlines()
    labels, images = zip(*map(bytes.split, lines), strict=True)
    X = np.frombuffer(b"".join(images), np.uint8).reshape(-1, 784) - ord("0")
    y, held_out = np.array(list(map(int, labels))), np.arange(len(X)) % FOLDS == fold
    return X[~held_out], y[~held_out], X[held_out], y[held_out]


def grid_samples(seed: int, shape: tuple[int, int] = (5, 5), count: int = 5000) -> tuple:
    """A grid's edges, and independent samples of it with couplings of ±0.5."""
    edges = Ising.lattice(*shape).edges
    couplings = np.random.default_rng(seed).choice([-0.5, 0.5], len(edges))
    samples = Ising(shape, edges, couplings=couplings).sample(count, method="exact", seed=seed)
    return set(map(tuple, edges.tolist())), samples


def recovery_error(method: str, count: int) -> float:
    """The root mean square error of weights learnt from samples of a random 4 × 4 grid."""
    weights = np.random.default_rng(0).uniform(-0.6, 0.6, 40)
    truth = Ising.lattice(4, 4, couplings=weights[:24], fields=weights[24:])
    model = Ising.lattice(4, 4, method=method).fit(truth.sample(count, method="exact"))
    return np.sqrt(np.mean((np.r_[model.couplings_, model.fields_] - weights) ** 2))
