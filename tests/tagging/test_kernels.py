"""The fast paths against plain recursions in NumPy, at sizes that enumeration cannot reach."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from scipy.special import logsumexp

from trfkit import CRF, HMM, MEMM, InputError
from trfkit._io.checkpoint import Checkpoint
from trfkit._io.features import Rows, read_rows, seen_pairs
from trfkit._native.core import Lexicon
from trfkit._tagging.chain.trellis import Trellis
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.sequences import Sequences
from trfkit._tagging.training.dataset import DatasetReader
from trfkit._tagging.training.layout import lay_out
from trfkit._tagging.training.likelihood import ChainLikelihood, descend
from trfkit._tagging.training.recipe import PairChoice


def best_path(scores, transitions):
    best, sources = scores[0], []
    for row in scores[1:]:
        sources.append((best[:, None] + transitions).argmax(0))
        best = row + (best[:, None] + transitions).max(0)
    path = [best.argmax()]
    for back in reversed(sources):
        path.append(back[path[-1]])
    return path[::-1]


def forward_backward(scores, transitions):
    """ln Z, the marginals and the expected transitions."""
    alpha, beta, factors = scores.copy(), np.zeros_like(scores), np.exp(transitions)
    for t in range(1, len(scores)):
        alpha[t] += np.log(np.exp(alpha[t - 1]) @ factors)
        beta[-1 - t] = np.log(factors @ np.exp(scores[-t] + beta[-t]))
    log_z = logsumexp(alpha[-1])
    pairs = np.exp(alpha[:-1] - log_z).T @ np.exp(scores + beta)[1:] * factors
    return log_z, np.exp(alpha + beta - log_z), pairs


def laid_out(labels, has_values):
    """Attributes from the very common to the unique, so that rows are of every length."""
    rng = np.random.default_rng(labels)
    lengths = rng.integers(1, 25, 45)
    names = (rng.zipf(1.25, (lengths.sum(), 6)) % 900).astype(str)
    values = rng.integers(1, 5, names.shape) / 2 if has_values else np.ones(names.shape)
    tokens = iter(map(dict, map(zip, names.tolist(), values.tolist())))
    gold = iter(rng.permutation(lengths.sum()) % labels)
    source = Sequences(*([list(itertools.islice(x, n)) for n in lengths] for x in (tokens, gold)))
    features = FeatureSet.new(source, {"template": None}, None)
    data = DatasetReader(source, features, LabelCoder()).dataset()
    chain, data, _ = lay_out(
        features, data, None, PairChoice("seen", "seen", None), None, local=False
    )
    point = rng.normal(0, 0.7, len(chain.weights.values))
    point[-3:] = -6  # Labels with such a transition have a link from every other.
    return chain.weights.with_values(point), data.first


def exact_gradient(weights, data):
    table = np.array([weights.row(attribute) for attribute in range(weights.attributes)], float)
    matrix = np.zeros((len(data.gold), weights.attributes))
    tokens = np.repeat(np.arange(len(data.gold)), np.diff(data.rows.offsets))
    matrix[tokens, data.rows.attributes] = data.rows.explicit_values()
    scores, transitions = matrix @ table, weights.transitions().astype(float)
    loss, residuals, pairs = 0.0, np.zeros_like(scores), np.zeros_like(transitions)
    for a, b in itertools.pairwise(data.starts):
        log_z, residuals[a:b], expected = forward_backward(scores[a:b], transitions)
        states, steps = (range(a, b), data.gold[a:b]), (data.gold[a : b - 1], data.gold[a + 1 : b])
        loss += log_z - scores[states].sum() - transitions[steps].sum()
        residuals[states] -= 1
        pairs += expected
        np.subtract.at(pairs, steps, 1)
    first, owners = weights.offsets[weights.attributes], weights.owners()
    by_state = (matrix.T @ residuals)[owners[:first], weights.targets[:first]]
    by_pair = pairs[np.divmod(weights.targets[first:], -(-weights.labels // 16) * 16)]
    return loss, np.concatenate([by_state, by_pair])


@pytest.mark.parametrize(
    ("labels", "has_values"), [(7, True), (22, False), (61, False), (150, True)]
)
def test_the_gradient_is_right_and_the_same_once_plans_are_kept(width, labels, has_values):
    weights, data = laid_out(labels, has_values)
    loss, gradient = exact_gradient(weights, data)
    likelihood = ChainLikelihood(
        data, np.ones((1, labels), bool), weights, np.zeros(labels), False, 1
    )
    point, found = weights.values.astype(float), np.empty((4, len(gradient)))
    for each in found:
        assert likelihood.evaluate(point, each) == pytest.approx(loss, rel=1e-6)
        likelihood.curvature(point, np.empty_like(point))
    np.testing.assert_allclose(found[0], gradient, atol=1e-4, rtol=1e-5)
    assert (found == found[0]).all()


@pytest.mark.parametrize("labels", [22, 45, 150])
@pytest.mark.parametrize("forbidden", [0, 0.3])
def test_viterbi_passes_over_no_state_that_could_win(width, labels, forbidden):
    """Whole numbers make many ties, which go to the first label."""
    rng = np.random.default_rng(labels)
    scores = rng.normal(0, 4, (200, labels)).round()
    transitions = rng.normal(0, 5, (labels, labels)).round() * (rng.random((labels, labels)) < 0.1)
    transitions[::2][rng.random(transitions[::2].shape) < forbidden] = -np.inf
    path = Trellis.of(scores, np.array([0, 200]), transitions).viterbi()
    assert path.tolist() == best_path(scores, transitions)


@pytest.mark.parametrize("lead", [0, 120])
def test_a_state_far_behind_is_kept_if_it_is_the_only_way_on(width, lead):
    """Label 1 must follow 0 or itself. With a lead, one sequence in the middle needs a lost 0."""
    rng = np.random.default_rng(0)
    scores, transitions = rng.normal(0, 2, (40, 6, 5)), rng.normal(0, 1, (5, 5))
    transitions[2:, 1] = -np.inf
    scores[27, 2, :2] -= lead
    scores[27, 3, 1] += 2 * lead
    found = Trellis.of(scores.reshape(-1, 5), 6 * np.arange(41), transitions).posteriors()
    log_z, marginals, pairs = zip(*(forward_backward(x, transitions) for x in scores), strict=True)
    np.testing.assert_allclose(found.log_z, log_z, rtol=1e-5)
    np.testing.assert_allclose(found.marginals, np.concatenate(marginals), atol=1e-4)
    np.testing.assert_allclose(found.pair_counts, sum(pairs), atol=1e-3)


@pytest.mark.parametrize("kind", [CRF, MEMM, HMM])
def test_a_short_list_is_tagged_as_a_batch_is(width, tiny, kind):
    X = [[list(token) for token in sequence] for sequence in tiny[0]] if kind is HMM else tiny[0]
    model = kind(allowed_transitions="bio").fit(X, tiny[1])
    X = [*X, [], [token for sequence in X for token in sequence] * 10]
    best = [ranked[0][0] for ranked in model.predict_nbest(X, 1)]
    assert model.predict(X) == model.predict(iter(X)) == best
    with pytest.raises(InputError, match=r"X\[1\]\[0\].*'a'"):
        model.predict([X[0], [{"a": np.nan}]])


def test_a_vector_in_a_dict_gives_what_its_numbers_give_by_name():
    vectors = np.random.default_rng(0).integers(-2, 3, (3, 2, 20)).astype(np.float32)
    found = []
    for form in np.asarray, np.ndarray.tolist, lambda x: {str(k): v for k, v in enumerate(x) if v}:
        lexicon = Lexicon()
        tokens = [{"a": form(a), "b": {"c": form(b[: 17 + k])}} for k, (a, b) in enumerate(vectors)]
        rows = read_rows(tokens, lexicon, grow=True)
        found.append([list(lexicon), *map(np.ndarray.tolist, rows)])
    assert found[0] == found[1] == found[2]
    with pytest.raises(InputError, match="'a:19' has the value inf"):
        read_rows([{"a": np.array([1] * 19 + [np.inf])}], Lexicon(), grow=True)


def test_thousands_of_labels():
    y = np.arange(2100).reshape(-1, 10).tolist()
    X = [[[str(label)] for label in labels] for labels in y]
    assert CRF(l2=0.01, max_iterations=3, threads=1).fit(X, y).predict(X[-5:]) == y[-5:]


def sampled_step(weights, data, point, chances, seed=0, has_beam=False):
    """The gradient by which a stochastic pass of a tiny gain moves the weights."""
    labels = weights.labels
    likelihood = ChainLikelihood(
        data, np.ones((1, labels), bool), weights, np.zeros(labels), False, 1
    )
    bounds, moved = np.array([[0, 16], [16, 32], [32, 45]]), point.copy()
    likelihood._kernel.descend(moved, likelihood.order, bounds, 1e-3, 0, chances, seed, has_beam)
    return (point - moved) / 1e-3


def test_a_step_with_a_beam_is_the_gradient_on_average(width):
    weights, data = laid_out(150, True)
    rng, gradient, steps = np.random.default_rng(0), exact_gradient(weights, data)[1], []
    for _ in range(40):  # Each point's last bits give it a sample of its own.
        point = (weights.values + rng.normal(0, 1e-4, len(gradient))).astype("f4").astype("f8")
        steps.append(sampled_step(weights, data, point, np.ones(len(data.gold), "f4"), 0, True))
    one, mean = (np.linalg.norm(step - gradient) for step in (steps[0], np.mean(steps, 0)))
    assert mean < one / 2
    assert mean < 0.05 * np.linalg.norm(gradient)


def test_a_step_that_leaves_out_sure_tokens_is_the_gradient_on_average(width):
    weights, data = laid_out(7, False)
    values = weights.values.copy()
    # Each token's attributes are swapped for one that makes its label all but sure.
    whole = np.flatnonzero(np.diff(weights.offsets[:-1]) == 7)[:7]
    values[weights.offsets[whole] + np.arange(7)] += 9
    values[weights.offsets[-2] :] = values[weights.offsets[-2] :].clip(-1) / 2
    weights = weights.with_values(values)
    data = data._replace(
        offsets=np.arange(len(data.gold) + 1), attributes=whole[data.gold].astype("i4")
    )
    gradient, point = exact_gradient(weights, data)[1], values.astype(float)
    chances = np.full((400, len(data.gold)), 0.5, "f4")
    steps = [sampled_step(weights, data, point, own, k << 32) for k, own in enumerate(chances)]
    one, mean = (np.linalg.norm(step - gradient) for step in (steps[0], np.mean(steps, 0)))
    assert mean < min(one / 2, 0.05 * np.linalg.norm(gradient))
    assert np.mean(chances == 0.5) == pytest.approx(0.5, abs=0.01)  # The rest were looked at,
    assert chances[chances != 0.5].mean() < 0.45  # and found to be sure.


@pytest.mark.parametrize("case", ["plain", "weighted", "margins", "hidden"])
def test_the_loss_at_zero(case):
    weights, data = laid_out(7, False)
    if case == "weighted":
        data = data._replace(weights=np.arange(45, dtype=np.float32))
    if case == "hidden":
        data.gold[::3] = -1
    likelihood = ChainLikelihood(
        data,
        np.ones((1, weights.labels), bool),
        weights,
        np.full(7, case == "margins", float),
        False,
        1,
    )
    expected = likelihood.evaluate(*np.zeros((2, likelihood.size)))
    assert likelihood.loss_at_zero() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("attributes", [5, 500])
def test_seen_pairs_include_those_whose_values_cancel(attributes):
    rng = np.random.default_rng(0)
    names, values = rng.integers(0, attributes, (100, 3)), rng.choice([-1, -0.0, 0, 1], (100, 3))
    targets, expected = rng.integers(-1, 12, 100) // 2 * 2, defaultdict(float)
    for t, k in np.argwhere(np.repeat(targets[:, None] >= 0, 3, 1)):
        expected[int(names[t, k]) << 32 | int(targets[t])] += values[t, k]
    rows = Rows(np.arange(0, 301, 3), names.ravel().astype("i4"), values.ravel().astype("f4"))
    keys, sums = seen_pairs(rows, attributes, targets)
    assert list(zip(keys.tolist(), sums.tolist(), strict=True)) == sorted(expected.items())


def test_a_pass_whose_longer_steps_raise_the_loss_is_undone():
    losses, gains, seen = iter([100, 25, 60, *[10] * 17]), [], []

    def stage(weights, gain):
        gains.append(gain)
        seen.append(weights[0])
        weights += 1
        return next(losses)

    descend(lambda _: [stage], 1.0, 1, 1, 0.0, 20, 0, lambda _: None, Checkpoint())
    assert (gains[:6], seen[:6]) == ([1, 1, 2, 1, 1, 1], [0, 1, 2, 2, 3, 4])
