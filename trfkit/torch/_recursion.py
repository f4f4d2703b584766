"""The same quantities in PyTorch's own operations, a token at a time.

This is slow. It serves where the kernels cannot: in double precision, and for second derivatives.
"""

from typing import Any

import numpy as np
import torch

from trfkit._tagging.chain.trellis import FIRST, LAST
from trfkit.torch._batch import Batch

# Stands for -inf, of which logsumexp's derivative is NaN. Sums of a few still fit in a float.
_RULED_OUT = -1e30


def log_likelihoods(batch: Batch, gold: np.ndarray, emissions: Any, *parameters: Any) -> Any:
    rows, graph = _scores(batch, emissions, *parameters)
    firsts, lasts, lengths = batch.starts[:-1], batch.starts[1:] - 1, np.diff(batch.starts)
    before = np.roll(gold, 1)
    before[firsts] = FIRST
    steps = rows[np.arange(len(gold)), gold] + graph[before, gold]
    owners = torch.arange(len(lengths)).repeat_interleave(torch.from_numpy(lengths))
    own = graph[LAST, gold[lasts]].index_add(0, owners.to(rows.device), steps)
    rows, graph = rows.clamp(min=_RULED_OUT), graph.clamp(min=_RULED_OUT)
    arriving = _arriving(rows, firsts, lengths, 1, graph[FIRST], graph[:FIRST])
    return own - (arriving[lasts] + rows[lasts] + graph[LAST]).logsumexp(1)


def marginals(batch: Batch, emissions: Any, *parameters: Any) -> Any:
    rows, graph = (part.clamp(min=_RULED_OUT) for part in _scores(batch, emissions, *parameters))
    lengths = np.diff(batch.starts)
    forward = _arriving(rows, batch.starts[:-1], lengths, 1, graph[FIRST], graph[:FIRST])
    backward = _arriving(rows, batch.starts[1:] - 1, lengths, -1, graph[LAST], graph[:FIRST].T)
    result = rows.new_zeros(batch.shape).flatten(0, 1)
    result[batch.places] = (forward + rows + backward).softmax(1)
    return result.reshape(batch.shape)


def _scores(batch: Batch, emissions: Any, transitions: Any, first: Any, last: Any) -> Any:
    """The kept tokens' rows, and the other scores in the rows that graph.py describes."""
    kind = torch.promote_types(torch.result_type(emissions, transitions), torch.float32)
    graph = torch.vstack([transitions, first, last]).to(kind)
    if batch.constraints is not None:
        graph = graph + graph.new_tensor(batch.constraints)
    return emissions.flatten(0, 1)[batch.places].to(kind), graph


def _arriving(
    rows: Any, origins: np.ndarray, lengths: np.ndarray, step: int, entry: Any, transitions: Any
) -> Any:
    """For each token and label, ln Σ exp(score) over the ways there from the sequence's origin."""
    tokens, parts = [origins], [entry.expand(len(origins), -1)]
    for done in range(1, lengths.max(initial=0)):
        goes_on = np.flatnonzero(lengths > done)
        previous, lengths = tokens[-1][goes_on], lengths[goes_on]
        alpha = parts[-1][goes_on] + rows[previous]
        parts.append((alpha[:, :, None] + transitions).logsumexp(1))
        tokens.append(previous + step)
    return torch.cat(parts)[np.concatenate(tokens).argsort()]
