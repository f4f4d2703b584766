import itertools

import numpy as np
import pytest

from trfkit import InputError, ParameterError
from trfkit.fields import Ising, MarkovNetwork


@pytest.fixture(params=range(12))
def case(request, enumerated):
    return enumerated(request.param, zeros=request.param % 2)


@pytest.mark.parametrize("zeros", [False, True])
def test_elimination_equals_enumeration(enumerated, zeros):
    for seed in range(60):
        case = enumerated(seed, zeros=zeros)
        network, evidence = case.network, case.evidence
        assert network.log_partition(evidence) == pytest.approx(case.log_z, abs=1e-10)
        for variable, marginal in network.marginals(evidence).items():
            assert marginal == pytest.approx(case.marginal(variable), abs=1e-10)
        assert network.marginal([3, 0, 2], evidence) == pytest.approx(case.marginal(3, 0, 2))
        best = tuple(network.most_probable(evidence).values())
        assert case.joint[best] == pytest.approx(case.joint.max())


def test_scores_sum_out_missing_values(case):
    rows = np.ma.masked_array(case.rows[:40])
    rows[np.random.default_rng(0).random(rows.shape) < 0.4] = np.ma.masked
    joint = np.exp(case.scores) / np.exp(case.scores).sum()
    expected = [joint[(case.rows == row).filled(True).all(axis=1)].sum() for row in rows]
    assert np.exp(case.network.score_samples(rows)) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_samples_agree_within_their_errors(case, method):
    chains, each = 200, 20
    rows = case.network.sample(
        chains * each, case.evidence, method=method, chains=chains, burn_in=30, thin=2
    )
    assert (case.joint[tuple(rows.T)] > 0).all()
    for a, b in itertools.combinations(range(len(case.states)), 2):
        for cell, expected in np.ndenumerate(case.marginal(a, b)):
            means = (rows[:, [a, b]] == cell).all(axis=1).reshape(each, chains).mean(axis=0)
            error = means.std() / np.sqrt(chains)
            assert means.mean() == pytest.approx(expected, abs=4.5 * error + 2e-3)


def test_ais_agrees_within_its_error(case):
    estimate = case.network.estimate_log_partition(case.evidence, steps=300)
    assert estimate.standard_error < 0.1
    assert estimate.value == pytest.approx(case.log_z, abs=4 * estimate.standard_error + 1e-9)


def test_ais_reports_the_spread_of_its_estimates(enumerated):
    network = enumerated(0).network
    runs = [network.estimate_log_partition(steps=20, seed=seed) for seed in range(60)]
    values, errors, _ = np.transpose(runs)
    assert values.std() == pytest.approx(errors.mean(), rel=0.3)


@pytest.mark.parametrize("zeros", [False, True])
def test_mean_field_climbs_and_stays_below_log_z(enumerated, zeros):
    for seed in range(30):
        case = enumerated(seed, zeros=zeros)
        result = case.network.mean_field(case.evidence)
        assert (np.diff(result.history) > -1e-12).all()
        beliefs = np.ones(())
        for belief in result.marginals.values():
            beliefs = np.multiply.outer(beliefs, belief)
        held = beliefs > 0
        divergence = beliefs[held] @ np.log(beliefs[held] / case.joint[held])
        assert result.bound == pytest.approx(case.log_z - divergence)
        assert result.bound <= case.log_z + 1e-12


def test_mean_field_finds_the_magnetisation_of_its_textbook_equation():
    result = Ising.lattice(4, 4, beta=0.3, periodic=True, fields=0.2).mean_field()
    down, up = result.marginals[5]
    assert up - down == pytest.approx(np.tanh(0.3 * (4 * (up - down) + 0.2)))


def test_separation_implies_independence(enumerated):
    separated = joined = 0
    for seed in range(0, 60, 3):
        case = enumerated(seed)
        for a, b, c in itertools.permutations(range(4), 3):
            joint = case.marginal(a, b, c)
            product = joint.sum(1)[:, None] * joint.sum(0) / joint.sum((0, 1))
            if case.network.independent(a, b, given=c):
                separated += 1
                assert joint == pytest.approx(product)
            else:
                joined += not np.allclose(joint, product)
    assert min(separated, joined) > 50


def test_separation_of_sets():
    grid = Ising.lattice(3, 3)
    assert grid.independent([0, 3], [2, 8], given=[1, 4, 7])
    assert not grid.independent([0, 3], [2, 8], given=[1, 4])
    assert not grid.independent(0, 0)
    assert grid.independent(0, 1, given=range(9))


def test_a_long_chain_and_a_wide_star_stay_exact():
    count = 20_000
    expected = np.log(2) + (count - 1) * np.log(2 * np.cosh(3.0))
    star = Ising(count, [(0, leaf) for leaf in range(1, count)], beta=3)
    assert star.log_partition() == pytest.approx(expected)
    assert Ising.lattice(1, count, beta=3).log_partition() == pytest.approx(expected)


def test_huge_energies_do_not_overflow():
    network = MarkovNetwork([2, 2]).add_energy([0, 1], [[-1e5, 0], [1e5, -1e5]])
    assert network.log_partition() == pytest.approx(1e5 + np.log(2))
    assert network.marginal(0) == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("shape", [(9, 9), (9, 30), (30, 9)])
def test_a_lattice_needs_tables_about_as_wide_as_its_short_side(shape):
    assert np.isfinite(Ising.lattice(*shape, max_table=2**11).log_partition())
    with pytest.raises(InputError, match="max_table=512"):
        Ising.lattice(*shape, max_table=2**9).log_partition()


@pytest.mark.parametrize("query", ["log_partition", "marginals", "most_probable"])
def test_a_wide_graph_is_refused(query):
    with pytest.raises(InputError, match=r"too large for exact inference.*16,777,216"):
        getattr(Ising.lattice(64, 64), query)()


def test_messages_kept_for_marginals_are_limited_too():
    with pytest.raises(InputError, match="134,217,728 in all"):
        Ising.lattice(20, 100).marginals()


def test_evidence_narrows_the_graph():
    model = Ising.lattice(64, 64, beta=0.2)
    fences = {spin: 1 for spin in range(4096) if spin % 4 == 0}
    assert model.marginals(fences)[1][1] > 0.5


QUERIES = {
    "log_partition": lambda network, evidence: network.log_partition(evidence),
    "marginals": lambda network, evidence: network.marginals(evidence),
    "most_probable": lambda network, evidence: network.most_probable(evidence),
    "mean_field": lambda network, evidence: network.mean_field(evidence),
    "gibbs": lambda network, evidence: network.sample(3, evidence),
    "exact": lambda network, evidence: network.sample(3, evidence, method="exact"),
    "ais": lambda network, evidence: network.estimate_log_partition(evidence, steps=5),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"a": 0, "c": 1}, "impossible"),
        ({"a": 2}, "'a' is 2, out of range.*0 to 1"),
        ({"a": -1}, "out of range"),
        ({"a": 0.5}, "out of range"),
        ({"a": np.nan}, "NaN"),
        ({"d": 0}, "no variable 'd'"),
        ([0, 1, 0], "must map variables to values"),
    ],
)
def test_bad_evidence_is_named(query, evidence, message):
    network = MarkovNetwork(dict.fromkeys("abc", 2))
    network.add_table(["a", "b"], np.eye(2)).add_table(["b", "c"], np.eye(2))
    with pytest.raises(InputError, match=message):
        query(network, evidence)


def test_chains_find_a_colouring_of_a_graph_too_wide_for_elimination():
    edges = Ising.lattice(14, 14).edges
    network = MarkovNetwork([4] * 196)
    for edge in edges:
        network.add_table(edge, 1 - np.eye(4))
    rows = network.sample(3, burn_in=0)
    assert (rows[:, edges[:, 0]] != rows[:, edges[:, 1]]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda n: n.add_table([0, 1], np.ones((3, 2))), r"shape \(3, 2\); expected \(2, 3\)"),
        (lambda n: n.add_table(0, [1, -1]), r"table\[1\] is -1"),
        (lambda n: n.add_table(0, [1, np.nan]), r"table\[1\].*NaN"),
        (lambda n: n.add_table(0, [1, None]), "NaN"),
        (lambda n: n.add_table([0, 1], [[1], [1, 2]]), "rows of equal length"),
        (lambda n: n.add_table([0, 0], np.eye(2)), "none twice"),
        (lambda n: n.add_table([0, 2], np.eye(2)), "no variable 2"),
        (lambda n: n.add_energy(0, [0, -np.inf]), r"energy\[1\] is -inf"),
        (lambda n: n.add_features(0, {"w": [0, 1], "v": [np.inf, 0]}), r"features\['v'\]\[0\]"),
        (lambda n: n.add_features(0, [0, 1]), "must map"),
        (lambda n: n.set_weights({"w": 1}), "no weight 'w'"),
        (lambda n: n.sample(2, start=[0, 0, 0]), "start has the shape"),
        (lambda n: n.fit([[0, 0]]), "no weights to learn"),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(call, message):
    network = MarkovNetwork([2, 3])
    with pytest.raises(InputError, match=message):
        call(network)
    assert network.log_partition() == pytest.approx(np.log(6))
    assert network.weights_ == {}


@pytest.mark.parametrize("states", [[], 3, [2, 0], {"a": 2.5}, "ab"])
def test_bad_states_are_refused(states):
    with pytest.raises(ParameterError, match="states"):
        MarkovNetwork(states)
