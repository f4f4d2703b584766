import itertools

import numpy as np
import pytest
from scipy.special import ellipk, logsumexp

from trfkit import TrfkitError
from trfkit.fields import Ising


def random_graph(beta=0.6):
    rng = np.random.default_rng(1)
    edges = [pair for pair in itertools.combinations(range(8), 2) if rng.random() < 0.5]
    edges.append(edges[0][::-1])  # A repeated edge adds up.
    couplings, fields = rng.normal(size=len(edges)), rng.normal(size=8)
    return Ising(8, edges, couplings=couplings, fields=fields, beta=beta)


@pytest.mark.parametrize("periodic", [False, True])
def test_a_lattice_equals_enumeration(periodic):
    spins = np.array(list(itertools.product([-1, 1], repeat=12))).reshape(-1, 3, 4)
    if periodic:
        bonds = (spins * (np.roll(spins, 1, 1) + np.roll(spins, 1, 2))).sum((1, 2))
    else:
        bonds = (spins[:, 1:] * spins[:, :-1]).sum((1, 2))
        bonds += (spins[:, :, 1:] * spins[:, :, :-1]).sum((1, 2))
    model = Ising.lattice(3, 4, beta=0.4, periodic=periodic)
    assert model.log_partition() == pytest.approx(logsumexp(0.4 * bonds))
    assert model.energy(spins.reshape(-1, 12)) == pytest.approx(-bonds)


def test_short_sides_do_not_wrap():
    assert len(Ising.lattice(2, 3, periodic=True).edges) == 9
    assert Ising.lattice(1, 1, periodic=True).log_partition() == pytest.approx(np.log(2))


def test_a_graph_equals_enumeration():
    model = random_graph()
    spins = np.array(list(itertools.product([-1, 1], repeat=8)))
    scores = 0.6 * (spins[:, model.edges].prod(axis=2) @ model.couplings + spins @ model.fields)
    assert model.score_samples(spins) == pytest.approx(scores - logsumexp(scores))
    assert list(model.most_probable().values()) == spins[scores.argmax()].tolist()


@pytest.mark.parametrize("evidence", [{}, {2: -1, 5: 1}])
def test_sweeps_draw_from_the_model(width, evidence):
    model, count = random_graph(), 4000
    spins = model.sample(count, evidence, chains=count, burn_in=40)
    for pair in itertools.combinations(range(8), 2):
        seen = np.histogram2d(*spins[:, pair].T, bins=[[-2, 0, 2]] * 2)[0] / count
        assert seen == pytest.approx(model.marginal(pair, evidence), abs=2 / np.sqrt(count))


@pytest.mark.parametrize("beta", [0.3, 0.6])
def test_energy_per_site_is_onsagers(beta):
    modulus = 2 * np.sinh(2 * beta) / np.cosh(2 * beta) ** 2
    integral = 2 / np.pi * (2 * np.tanh(2 * beta) ** 2 - 1) * ellipk(modulus**2)
    model = Ising.lattice(64, 64, beta=beta, periodic=True)
    energy = model.energy(model.sample(400, chains=2, thin=3, start=1)).mean() / 4096
    assert energy == pytest.approx(-(1 + integral) / np.tanh(2 * beta), rel=0.01)


def test_a_new_beta_takes_effect():
    model = random_graph()
    model.log_partition()
    assert model.set_params(beta=0.1).log_partition() == random_graph(0.1).log_partition()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Ising(3, [(0, 3)]), r"edges\[0, 1\] is 3; out of range"),
        (lambda: Ising(3, [(0, 1), (1, 1)]), r"edges\[1\].*two different spins"),
        (lambda: Ising(3, [0, 1]), "edges has the shape"),
        (lambda: Ising(3, [(0, 1)], couplings=[1, 2]), "couplings has the shape"),
        (lambda: Ising(3, fields=[0, np.nan, 0]), r"fields\[1\].*NaN"),
        (lambda: Ising(3, beta=np.nan), "beta"),
        (lambda: Ising.lattice(0, 3), "rows"),
        (lambda: Ising.lattice(10**6, 10**6), "number of spins"),
        (lambda: Ising.fully_connected(10**5), "number of edges"),
        (lambda: Ising(2).fit([[0, 1]]), r"X\[0, 0\] is 0.*-1 or 1"),
        (lambda: Ising(2, beta=0).fit([[1, 1]]), "beta=0"),
        (lambda: Ising(2).set_params(edges=[(0, 1)]), "edges cannot be changed"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(TrfkitError, match=message):
        call()
