"""The CRF layer against pytorch-crf, finite differences and `LinearChain`."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import trfkit

torch = pytest.importorskip("torch")
torchcrf = pytest.importorskip("torchcrf")

from trfkit.torch import CRF  # noqa: E402

LABELS = ["O", "B-X", "I-X"]
BIO = {"labels": LABELS, "allowed_transitions": "bio"}


def problem(count=3, sequences=19, longest=7, spread=1.0, **options):
    """A layer, and a batch with its sequences first."""
    torch.manual_seed(count)
    layer = CRF(count, True, **options)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=spread)
    emissions = (2 * torch.randn(sequences, longest, count)).requires_grad_()
    tags = torch.tensor(layer.decode(5 * torch.randn_like(emissions)))
    mask = torch.arange(longest) < torch.randint(1, longest + 1, (sequences, 1))
    return layer, emissions, tags, mask


def peer_of(layer):
    """In double precision, so that the differences are the kernels' own."""
    peer = torchcrf.CRF(layer.num_tags, layer.batch_first).double()
    peer.load_state_dict(layer.state_dict())
    return peer


def outcome(layer, emissions, tags, mask, reduction="none"):
    """The value, and the gradients of a sum with weights of both signs."""
    emissions = emissions.detach().to(layer.transitions.dtype).requires_grad_()
    value = layer(emissions, tags, mask, reduction)
    loss = (value * torch.linspace(-2, 3, value.numel())).sum()
    return [value, *torch.autograd.grad(loss, [emissions, *layer.parameters()])]


def assert_close(found, expected, tolerance=2e-5):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize(("count", "spread"), [(1, 1), (5, 1), (5, 15), (70, 1)])
def test_values_gradients_and_paths_equal_the_peers(width, reduction, count, spread):
    layer, *batch = problem(count, spread=spread)
    if reduction in ("none", "mean"):
        layer.batch_first, batch = False, [tensor.transpose(0, 1) for tensor in batch]
    peer, (emissions, _, mask) = peer_of(layer), batch
    assert_close(outcome(layer, *batch, reduction), outcome(peer, *batch, reduction), 5e-5)
    assert layer.decode(emissions, mask) == peer.decode(emissions.double(), mask)


def test_it_starts_as_the_peer_does_and_needs_no_mask():
    torch.manual_seed(1)
    theirs = torchcrf.CRF(4)
    torch.manual_seed(1)
    ours = CRF(4)
    assert_close(ours.state_dict(), theirs.state_dict(), 0)
    assert repr(ours) == repr(theirs)
    emissions, tags = torch.randn(5, 2, 4), torch.randint(4, (5, 2))
    full = torch.ones(5, 2, dtype=torch.bool)
    for mask in None, full.byte(), full.long(), full.float():
        assert_close(ours(emissions, tags, mask), theirs(emissions, tags, full))
        assert ours.decode(emissions, mask) == theirs.decode(emissions, full)


def test_constraints_equal_the_peer_with_low_scores(width):
    layer, *batch = problem(**BIO)
    peer = peer_of(layer)
    peer.transitions.data[0, 2] = peer.start_transitions.data[2] = -1e4
    layer = pickle.loads(pickle.dumps(layer))
    assert_close(outcome(layer, *batch), outcome(peer, *batch))
    assert layer.decode(batch[0], batch[2]) == peer.decode(batch[0].double(), batch[2])
    assert_close(outcome(layer.double(), *batch), outcome(peer, *batch), 1e-12)


def test_masked_tokens_are_left_out_wherever_they_stand():
    layer, emissions, tags, packed = problem()
    mask = torch.stack([row[torch.randperm(len(row))] for row in packed])
    moved, moved_tags = torch.full_like(emissions, torch.nan), torch.full_like(tags, -100)
    moved[mask], moved_tags[mask] = emissions[packed], tags[packed]
    expected = outcome(peer_of(layer), emissions, tags, packed)
    expected[1] = torch.zeros_like(expected[1]).masked_scatter(mask[..., None], expected[1][packed])
    assert layer.decode(moved, mask) == layer.decode(emissions, packed)
    assert_close(outcome(layer, moved, moved_tags, mask), expected)
    assert_close(outcome(layer.double(), moved, moved_tags, mask), expected, 1e-12)


def test_marginals_and_nbest_equal_those_of_plain_arrays():
    layer, emissions, _, mask = problem(**BIO)
    arrays = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    chain, scores = trfkit.LinearChain(**arrays, **BIO), emissions.detach().numpy()
    marginals = layer.marginals(emissions, mask).detach()
    assert marginals[mask].numpy() == pytest.approx(np.vstack(chain.marginals(scores, mask)))
    assert not marginals[~mask].any()
    lists = layer.nbest(emissions, 4, mask)
    named = [[([LABELS[tag] for tag in tags], chance) for tags, chance in own] for own in lists]
    assert named == chain.nbest(scores, 4, mask)


def test_second_derivatives_and_the_marginals_gradients_are_right():
    single, emissions, tags, mask = problem(sequences=2, longest=4, **BIO)
    double, wide = copy.deepcopy(single).double(), emissions.detach().double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: double.marginals(x, mask), wide)
    assert torch.autograd.gradgradcheck(lambda x: double(x, tags, mask), wide)

    def derivatives(layer, x):
        inputs, x = [x, *layer.parameters()], x * layer.end_transitions  # One input in another.
        first = torch.autograd.grad(layer(x, tags, mask), inputs, create_graph=True)
        losses = sum(g.square().sum() for g in first), layer.marginals(x, mask).square().sum()
        return [torch.autograd.grad(loss, inputs, retain_graph=True) for loss in losses]

    assert_close(derivatives(single, emissions), derivatives(double, wide))


def test_half_precision_frozen_parameters_and_compilation():
    layer, emissions, tags, mask = problem()
    half = emissions.detach().bfloat16().requires_grad_()
    expected = outcome(layer, half, tags, mask, "sum")
    layer.requires_grad_(False)
    compiled = torch.compile(lambda x: -2 * layer(x, tags, mask), backend="eager")
    with torch.autocast("cpu"):
        (loss := compiled(half)).backward()
    assert loss.dtype == torch.float32
    assert_close([loss, half.grad], [-2 * expected[0], expected[1].bfloat16()])


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_a_half_precision_layer_sums_in_single_precision(kind):
    layer = CRF(9).to(kind)
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    emissions = torch.zeros(512, 64, 9, dtype=kind, requires_grad=True)
    tags, each = torch.zeros(512, 64, dtype=int), -torch.tensor(9.0).log().item()
    assert layer(emissions, tags).item() == pytest.approx(512 * 64 * each)
    (mean := layer(emissions, tags, reduction="token_mean")).backward()
    assert mean.item() == pytest.approx(each)
    assert layer.transitions.grad[0, 0].item() == pytest.approx(511 / 512 * 80 / 81, rel=0.01)
    assert layer.marginals(emissions).dtype == emissions.grad.dtype == kind


@pytest.mark.parametrize("score", [torch.nan, torch.inf])
def test_an_undefined_score_shows_in_the_loss_and_the_gradients(score):
    layer, emissions, tags, mask = problem()
    emissions.data[4, 0, (tags[4, 0] + 1) % 3] = score
    values, by_emissions, *others = outcome(layer, emissions, tags, mask)
    assert values.isnan().nonzero().tolist() == [[4]]
    assert all(gradient.isnan().all() for gradient in (by_emissions[4, 0], *others))
    with pytest.raises(trfkit.InputError, match="sequence 4 hold NaN"):
        layer.decode(emissions, mask)


def test_a_batch_may_have_no_sequence():
    layer, emissions, tags, mask = problem(**BIO)
    assert not any(part.any() for part in outcome(layer, emissions[:0], tags[:0], mask[:0]))
    assert layer.decode(emissions[:0]) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"emissions": torch.zeros(2, 3)}, r"shape \(batch, tokens, 3\), not \(2, 3\)"),
        ({"emissions": np.zeros((1, 2, 3))}, "LinearChain decodes arrays"),
        ({"emissions": torch.zeros(1, 0, 3)}, "no token"),
        ({"tags": torch.tensor([[0], [0]])}, "first two dimensions"),
        ({"tags": torch.zeros(1, 2)}, "whole numbers"),
        ({"tags": torch.tensor([[0, -1]])}, r"tags\[0, 1\] is -1.*mask=tags >= 0"),
        ({"tags": torch.tensor([[3, 0]])}, "tags run from 0 to 2"),
        ({"tags": torch.tensor([[0, 2]])}, r"tags\[0, 1\] puts 'I-X' after 'O'"),
        ({"tags": torch.tensor([[2, 0]])}, "puts 'I-X' first"),
        ({"tags": torch.tensor([[0, 1]])}, "puts 'B-X' last"),
        ({"mask": torch.tensor([[False, False]])}, "1 at tokens and 0 at padding"),
        ({"reduction": "average"}, "reduction must be one of"),
    ],
)
def test_bad_input_is_named(change, message):
    pairs = [(None, "O"), ("O", "O"), ("O", "B-X"), ("B-X", "I-X"), ("O", None)]
    layer = CRF(3, True, labels=LABELS, allowed_transitions=iter(pairs))
    good = {"emissions": torch.zeros(1, 2, 3), "tags": torch.tensor([[0, 0]])}
    assert abs(layer(**good)) < 1e-6
    with pytest.raises(ValueError, match=message):
        layer(**good | change)


def test_only_the_layer_needs_torch():
    code = "import sys; sys.modules['torch'] = None; import trfkit; "
    code += "print(trfkit.LinearChain([[0]]).decode([[[1]]])); import trfkit.torch"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "[[0]]\n"
    assert "trfkit[neural]" in run.stderr
