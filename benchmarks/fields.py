"""The general random fields, each beside an exact answer, a baseline or a peer.

python -m benchmarks.fields [ising recovery structure rbm rbm-speed dbn tree]

With no part named, all of them run.
"""

import os
import sys
import time
from collections.abc import Callable

import numpy as np
from scipy.special import ellipk

from benchmarks import harness
from benchmarks.fields_data import COUNTS, FOLDS, METHODS, digits, grid_samples, recovery_error
from trfkit import CRF, MaxEnt
from trfkit.fields import DBN, RBM, Ising, Tree, TreeCRF, read_conllu

REPEATS = 3


def seconds(call: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def onsager(beta: float) -> float:
    """The energy per site of the infinite square lattice."""
    modulus = 2 * np.sinh(2 * beta) / np.cosh(2 * beta) ** 2
    integral = 2 / np.pi * (2 * np.tanh(2 * beta) ** 2 - 1) * ellipk(modulus**2)
    return -(1 + integral) / np.tanh(2 * beta)


def ising() -> None:
    harness.heading("A periodic 64 × 64 Ising lattice: one chain, one thread")
    sweeps, thin = 20_000, 10
    for beta in (0.3, 0.6):
        model = Ising.lattice(64, 64, beta=beta, periodic=True, threads=1)
        # From a random start, a cold lattice can hold a stripe for thousands of sweeps.
        options = {"count": sweeps // thin, "thin": thin, "chains": 1, "start": 1}
        energy = model.energy(model.sample(**options)).mean() / 64**2
        taken = min(seconds(model.sample, burn_in=0, **options) for _ in range(REPEATS))
        harness.figure(f"β = {beta}: energy per site", energy)
        harness.figure(f"β = {beta}: Onsager's", onsager(beta))
        harness.figure(
            f"β = {beta}: difference, %", 100 * abs(energy / onsager(beta) - 1), at_most=1
        )
        harness.figure(f"β = {beta}: M updates a second", sweeps * 64**2 / taken / 1e6, at_least=50)


def recovery() -> None:
    harness.heading("A 4 × 4 grid with 40 random weights: root mean square error of the estimates")
    for method in METHODS:
        previous = None
        for count in COUNTS:
            error = recovery_error(method, count)
            harness.figure(f"{method}, {count:,} samples", error, at_most=previous)
            previous = error


def structure() -> None:
    harness.heading("A 5 × 5 grid with couplings of ±0.5: 4,000 samples to fit, 1,000 held out")
    for seed in range(3):
        edges, X = grid_samples(seed)
        full = Ising.fully_connected((5, 5), method="pseudo-likelihood")
        start = time.perf_counter()
        selection = full.select_edges(X[:4000], X[4000:])
        taken = time.perf_counter() - start
        found = set(map(tuple, selection.model.edges.tolist()))
        f1 = 2 * len(found & edges) / (len(found) + len(edges))
        harness.figure(f"grid {seed}: F1 of the edges", f1, at_least=0.95)
        harness.figure(f"grid {seed}: seconds", taken)


def rbm() -> None:
    harness.heading(
        f"mnist5k_binary, 20 hidden units: exact log-likelihood on {FOLDS} held-out folds"
    )
    persistent, restarted, misses = [], [], []
    for fold in range(FOLDS):
        train, _, test, _ = digits(fold)
        model = RBM(20, seed=fold).fit(train)
        log_z = model.log_partition()
        persistent.append(model.score_samples(test, log_z=log_z).mean())
        misses.append(abs(model.estimate_log_partition().value - log_z))
        restarted.append(RBM(20, method="cd", seed=fold).fit(train).score(test))
    harness.figure("persistent CD: mean", np.mean(persistent))
    harness.figure("persistent CD: worst fold", min(persistent), at_least=-145)
    harness.figure("CD-1: mean", np.mean(restarted))
    harness.figure("CD-1: best fold", max(restarted), at_most=min(persistent))
    harness.figure("AIS against exact ln Z: largest difference", max(misses), at_most=0.5)


def rbm_speed() -> None:
    from sklearn.neural_network import BernoulliRBM
    from threadpoolctl import threadpool_limits

    harness.heading("4,000 digits, 256 hidden units: whole fits of 3 epochs, in turns, best of 4")
    # Single precision is scikit-learn's faster case, and what trfkit uses.
    train, epochs = digits(0)[0].astype(np.float32), 3
    for size in (10, 100, 500):
        shared = {"batch_size": size, "learning_rate": 0.05}
        models = BernoulliRBM(256, n_iter=epochs, **shared), RBM(256, epochs=epochs, **shared)
        times = []
        # trfkit trains on one thread. scikit-learn gets the better of one and all.
        for threads in [1, os.cpu_count()] * 2:
            with threadpool_limits(threads):
                times.append([seconds(model.fit, train) for model in models])
        theirs, ours = np.min(times, axis=0) / epochs
        harness.figure(f"batches of {size}: scikit-learn, seconds an epoch", theirs)
        harness.figure(f"batches of {size}: trfkit, seconds an epoch", ours)
        harness.figure(f"batches of {size}: times as fast", theirs / ours, at_least=1)


def dbn() -> None:
    harness.heading("mnist5k_binary: MaxEnt's accuracy on 1,000 held-out digits")
    train, labels, test, answers = digits(0)
    valid = np.arange(len(train)) % 4 == 0

    def accuracy(features: Callable[[np.ndarray], np.ndarray]) -> float:
        """Each kind of feature gets the l2 that suits it, chosen within the training digits."""
        X = features(train)
        models = [MaxEnt(l2=l2, intercept=True, tolerance=1e-3) for l2 in (0.03, 0.3, 3, 30)]
        scores = [m.fit(X[~valid], labels[~valid]).score(X[valid], labels[valid]) for m in models]
        return 100 * models[np.argmax(scores)].fit(X, labels).score(features(test), answers)

    model, pixels = DBN().fit(train), accuracy(lambda X: X)
    harness.figure("pixels", pixels)
    harness.figure("the first layer, of 256 units", accuracy(model.layers_[0].transform))
    harness.figure("the second layer, of 256 units", accuracy(model.transform), at_least=pixels)


def tree() -> None:
    harness.heading("ud_en_ewt UPOS, the same vertex features, l2 = 1, one thread: test accuracy")
    (X, y), (test, answers) = (
        read_conllu(harness.corpus(f"ud_en_ewt/{split}.conllu.xz")) for split in ("train", "test")
    )

    def run(name: str, model: TreeCRF | CRF, reshape: Callable, **target: float) -> tuple:
        taken = seconds(model.fit, list(map(reshape, X)), y)
        held_out = list(map(reshape, test))
        harness.figure(f"{name}: accuracy", score := 100 * model.score(held_out, answers), **target)
        harness.figure(f"{name}: seconds in fit", taken)
        return score, model.objective_, np.concatenate(model.predict(held_out))

    alone, *_ = run(
        "no edges", TreeCRF(threads=1), lambda t: Tree(t.vertices, [-1] * len(t.parents))
    )
    run("the given trees", TreeCRF(threads=1), lambda t: t, at_least=alone)
    _, objective, labels = run(
        "chains", TreeCRF(threads=1), lambda t: Tree(t.vertices, np.arange(len(t.parents)) - 1)
    )
    _, crf_objective, crf_labels = run("CRF", CRF(threads=1), lambda t: t.vertices)
    harness.figure("chains: objective", objective)
    harness.figure("CRF: objective", crf_objective)
    harness.figure("relative difference", abs(objective / crf_objective - 1), at_most=1e-4)
    harness.figure(f"labels that differ, of {len(labels):,}", (labels != crf_labels).sum())


if __name__ == "__main__":
    every = ising, recovery, structure, rbm, rbm_speed, dbn, tree
    parts = {part.__name__.replace("_", "-"): part for part in every}
    if not parts.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()
