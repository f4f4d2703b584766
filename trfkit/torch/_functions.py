"""The kernels as functions that autograd can differentiate.

The gradient of ln p(y | x) is what y uses less what the model expects to use, and one pass of
forward-backward gives both the value and those expectations. So no graph is built along the chain.

Each function's `scores` are the emissions, the transitions, and the start's and the end's scores.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from trfkit._tagging.chain.emissions import is_defined, token_marginals
from trfkit._tagging.chain.trellis import Trellis
from trfkit.torch import _recursion
from trfkit.torch._batch import Batch, floats


class LogLikelihoods(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: Batch, gold: np.ndarray, *scores: Any) -> Any:
        trellis, firsts = batch.trellis(*scores), batch.starts[:-1]
        posteriors = trellis.posteriors()
        steps = trellis.transitions[gold[:-1], gold[1:]]
        steps[firsts[1:] - 1] = 0
        own = trellis.scores[np.arange(len(gold)), gold].astype(np.float64)
        # As anywhere in PyTorch, NaN is passed on: a gradient scaler expects to find it and skip.
        with np.errstate(invalid="ignore"):
            own[1:] += steps
            values = np.add.reduceat(own, firsts) - posteriors.log_z
        if (undefined := _undefined(trellis)) is not None:
            values[undefined] = posteriors.pair_counts[:] = np.nan
            posteriors.marginals[undefined.repeat(np.diff(batch.starts))] = np.nan
        ctx.save_for_backward(*scores)
        ctx.known = batch, gold, trellis, posteriors, undefined is None
        return _result(values, *scores)

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        batch, gold, trellis, posteriors, defined = ctx.known
        if torch.is_grad_enabled():  # The gradient will itself be differentiated.
            recursion = partial(_recursion.log_likelihoods, batch, gold)
            return None, None, *_differentiate(recursion, ctx.saved_tensors, upstream)
        weights, labels, starts = floats(upstream), trellis.labels, batch.starts
        by_token = weights.repeat(starts[1:] - starts[:-1])
        with np.errstate(invalid="ignore", over="ignore"):
            rows = posteriors.marginals * -by_token[:, None]
            rows[np.arange(len(gold)), gold] += by_token
            by_token[starts[:-1]] = 0  # No transition leads to a first token.
            used = np.bincount(gold[:-1] * labels + gold[1:], by_token[1:], labels * labels)
            if defined and (weights != weights[:1]).any():
                # Pairs are summed over the batch as they are found, so new weights need a new pass.
                scale = np.abs(weights).max()
                expected = trellis.posteriors(weights=weights / scale).pair_counts * scale
            else:
                expected = posteriors.pair_counts * weights[:1].sum()
            transitions = (used.reshape(labels, labels) - expected).astype(np.float32)
            first, last = rows[starts[:-1]].sum(0), rows[starts[1:] - 1].sum(0)
        gradients = batch.padded(rows), transitions, first, last
        return None, None, *map(_like, gradients, ctx.saved_tensors)


class Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: Batch, *scores: Any) -> Any:
        ctx.save_for_backward(*scores)
        ctx.batch = batch
        return _result(batch.padded(token_marginals(batch.trellis(*scores))), *scores)

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        recursion = partial(_recursion.marginals, ctx.batch)
        return None, *_differentiate(recursion, ctx.saved_tensors, upstream)


def _undefined(trellis: Trellis) -> np.ndarray | None:
    """Which sequences have a score of NaN or +inf, if any has."""
    if not is_defined(trellis.transitions):
        return np.ones(len(trellis.starts) - 1, bool)
    if is_defined(trellis.scores):
        return None
    return ~np.logical_and.reduceat((trellis.scores < np.inf).all(1), trellis.starts[:-1])


def _differentiate(function: Callable[..., Any], inputs: Any, upstream: Any) -> list[Any]:
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views stand in for the inputs, lest one that was made from another be counted twice.
        inputs = [tensor.view_as(tensor) for tensor in inputs]
        value, wanted = function(*inputs), [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(value, wanted, upstream.to(value), create_graph=again))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


def _result(array: np.ndarray, emissions: Any, transitions: Any, *_: Any) -> Any:
    kind = torch.promote_types(emissions.dtype, transitions.dtype)
    return torch.from_numpy(array).to(emissions.device, kind)


def _like(array: np.ndarray, tensor: Any) -> Any:
    return torch.from_numpy(array).to(tensor) if tensor.requires_grad else None
