"""trfkit.torch.CRF beside pytorch-crf: python -m benchmarks.layer

Both get the same parameters and random batches, whose lengths run from half the longest to all of
it. They take turns on one thread, and each figure is the median processor time of a call.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torchcrf

from benchmarks.harness import figure, heading
from trfkit.torch import CRF

# Sequences, the longest's tokens, tags, and whether BIO constrains them.
SHAPES = [
    (32, 50, 9, False),
    (32, 50, 9, True),
    (16, 256, 17, False),
    (64, 40, 45, False),
    (32, 128, 37, True),
    (16, 50, 201, False),
    (1, 25, 9, False),
]
ROUNDS, TURN_SECONDS = 7, 0.03


def layers(count: int, constrained: bool) -> tuple[CRF, torchcrf.CRF]:
    """The peer has no constraints, so it gets what its users give it: scores of -10,000."""
    labels = ["O", *(f"{role}-{kind}" for kind in range(count // 2) for role in "BI")]
    options = {"labels": labels, "allowed_transitions": "bio"} if constrained else {}
    ours, theirs = CRF(count, True, **options), torchcrf.CRF(count, True)
    theirs.load_state_dict(ours.state_dict())
    if constrained:
        for inside in range(2, count, 2):
            others = [tag for tag in range(count) if tag not in (inside - 1, inside)]
            theirs.transitions.data[others, inside] = theirs.start_transitions.data[inside] = -1e4
    return ours, theirs


def train(layer: torch.nn.Module, emissions: torch.Tensor, *rest: torch.Tensor) -> list:
    return torch.autograd.grad(-layer(emissions, *rest), [emissions, *layer.parameters()])


def seconds(*calls: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, times, strict=True):
            start, done = time.process_time(), 0
            while (spent := time.process_time() - start) < TURN_SECONDS:
                call()
                done += 1
            own.append(spent / done)
    return list(map(statistics.median, times))


def compare(sequences: int, longest: int, count: int, constrained: bool) -> None:
    name = f"{sequences} x {longest}, {count} tags{', BIO' * constrained}"
    ours, theirs = layers(count, constrained)
    emissions = (2 * torch.randn(sequences, longest, count)).requires_grad_()
    lengths = torch.linspace(longest, longest / 2, sequences).round()
    mask = torch.arange(longest) < lengths[:, None]
    tags = torch.tensor(ours.decode(torch.randn_like(emissions)))

    both = [partial(train, layer, emissions, tags, mask) for layer in (ours, theirs)]
    gaps = [(a - b).abs().max() / b.abs().max() for a, b in zip(both[0](), both[1](), strict=True)]
    figure(f"{name}: gradients differ by, as a share of the largest", max(gaps).item())
    report(f"{name}: loss and gradients", *seconds(*both))
    with torch.inference_mode():
        both = [partial(layer.decode, emissions, mask) for layer in (ours, theirs)]
        differing = sum(a != b for a, b in zip(both[0](), both[1](), strict=True))
        figure(f"{name}: paths that differ", differing, at_most=0)
        report(f"{name}: decode", *seconds(*both))


def report(name: str, ours: float, theirs: float) -> None:
    times = f"{1000 * ours:.3g} and {1000 * theirs:.3g} ms"
    figure(f"{name}, {times}", round(theirs / ours, 1), at_least=10)


if __name__ == "__main__":
    heading("The CRF layer and pytorch-crf")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for shape in SHAPES:
        compare(*shape)
