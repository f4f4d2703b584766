"""A CRF layer for PyTorch, with pytorch-crf's interface. It needs the `neural` extra.

The gradient of ln p(y | x) is what y uses less what the model expects to use, and one pass of
forward-backward gives both the value and those expectations. So no graph is built along the chain.
Where the kernels cannot serve, in double precision and for second derivatives, PyTorch's own
operations compute the same a token at a time, which is slow.

`scores` are always the emissions, the transitions, and the start's and the end's scores.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._tagging.chain import emissions as decoding
from trfkit._tagging.chain.trellis import FIRST, LAST, Trellis
from trfkit._tagging.inputs.labels import MAX_LABELS, Label

try:
    import torch
    from torch import Tensor
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("trfkit.torch needs PyTorch: install trfkit[neural]") from error

__all__ = ["CRF"]

# Stands for -inf, of which logsumexp's derivative is NaN. Sums of a few still fit in a float.
_RULED_OUT = -1e30


class CRF(torch.nn.Module):
    """A linear-chain CRF over a network's scores. It takes pytorch-crf's calls and state dicts.

    `emissions` is (tokens, batch, num_tags), or (batch, tokens, num_tags) with `batch_first`.
    `tags` and `mask` have its first two dimensions. An emission of -inf rules a tag out.

    It differs from pytorch-crf 0.7.2 in three ways. Tokens where the mask is 0 are left out
    wherever they stand, whatever their tags and scores. The tag -1 at a kept token is an error. NaN
    or +inf in the scores gives a NaN loss, which a gradient scaler skips, and an error in decoding.

    The kernels run on one CPU thread, in single precision. Tensors on another device are copied
    there and back, which has not been tested on a GPU. Double precision, second derivatives and the
    marginals' gradients use PyTorch's own operations, and are slow. Under `torch.compile` the layer
    runs outside the graph. TorchScript, tracing, ONNX and `torch.func` cannot take it in: export
    the network alone, and decode with `LinearChain`.

    Args:
        num_tags: The number of tags, up to 8,192.
        batch_first: Whether the batch is the first dimension.
        labels: The tags' names, for `allowed_transitions`. Results always have numbers.
        allowed_transitions: "bio", "bioes" or (label, next label) pairs, with None for either end
            of the sequence. The rest are ruled out in training and in decoding. They are not in the
            state dict, so give them again when you build the layer.
    """

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        labels: Sequence[Label] | None = None,
        allowed_transitions: Any = None,
    ) -> None:
        super().__init__()
        self.num_tags = checks.integer("num_tags", num_tags, 1, MAX_LABELS)
        self.batch_first = batch_first
        self._labels = decoding.label_names(labels, self.num_tags)
        # Not a buffer: the state dict stays pytorch-crf's, and lazy loading cannot leave it unset.
        self._constraints = None
        if (allowed := decoding.plain_transitions(allowed_transitions)) is not None:
            self._constraints = decoding.constraints(allowed, labels, self.num_tags)
        self.start_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.end_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.transitions = torch.nn.Parameter(torch.empty(num_tags, num_tags))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from -0.1 to 0.1."""
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            torch.nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    @torch.compiler.disable
    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """Return ln p(tags | emissions), whose negative is the loss.

        `reduction` is "none" for each sequence's, or their "sum", "mean" or "token_mean". The
        result has at least single precision, since in half precision a sum would overflow.
        """
        checks.choice("reduction", reduction, ("none", "sum", "mean", "token_mean"))
        batch, scores = self._read(emissions, mask)
        function = _slow_log_likelihoods if _is_double(scores) else _LogLikelihoods.apply
        values = function(batch, batch.gold(tags, self._labels), *scores)
        if reduction == "token_mean":
            return values.sum() / len(batch.places)
        return values if reduction == "none" else getattr(values, reduction)()

    @torch.compiler.disable
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Each sequence's likeliest tags, one for each token that the mask keeps."""
        batch, scores = self._read(emissions, mask)
        return decoding.best_paths(batch.trellis(*scores))

    @torch.compiler.disable
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each tag's probability at each token, in the emissions' shape; 0 where the mask is."""
        batch, scores = self._read(emissions, mask)
        result = _Marginals.apply(batch, *scores)  # This also refuses scores that allow no path.
        return _slow_marginals(batch, *scores) if _is_double(scores) else result

    @torch.compiler.disable
    def nbest(
        self, emissions: Tensor, n: int, mask: Tensor | None = None
    ) -> list[list[tuple[list[int], float]]]:
        """For each sequence, up to `n` (tags, probability) pairs, the likeliest first."""
        batch, scores = self._read(emissions, mask)
        return decoding.likeliest_paths(batch.trellis(*scores), n)

    def _read(
        self, emissions: Tensor, mask: Tensor | None
    ) -> tuple["_PaddedBatch", tuple[Tensor, ...]]:
        if not isinstance(emissions, Tensor):
            raise InputError(
                f"emissions must be a tensor, not {type(emissions).__name__}; trfkit.LinearChain "
                "decodes arrays"
            )
        if len(shape := tuple(emissions.shape)) != 3 or shape[2] != self.num_tags:
            wanted = "batch, tokens" if self.batch_first else "tokens, batch"
            raise InputError(
                f"emissions must have the shape ({wanted}, {self.num_tags}), not {shape}"
            )
        scores = emissions, self.transitions, self.start_transitions, self.end_transitions
        return _PaddedBatch(shape, mask, self.batch_first, self._constraints), scores


def _is_double(scores: tuple[Tensor, ...]) -> bool:
    return torch.float64 in (scores[0].dtype, scores[1].dtype)


class _PaddedBatch:
    """Moves a batch between padded tensors and the kernels' sequences, which lie end to end.

    places: each kept token's place in the first two dimensions, flattened.
    starts: where each sequence starts among the kept tokens, and where the last ends.
    constraints: None, or 0 and -inf in the rows that graph.py describes.
    """

    def __init__(
        self, shape: tuple[int, ...], mask: Any, batch_first: bool, constraints: np.ndarray | None
    ) -> None:
        self.shape, self.batch_first, self.constraints = shape, batch_first, constraints
        places = self._by_sequence(np.arange(shape[0] * shape[1]).reshape(shape[:2]))
        sequences, length = places.shape
        if not length:
            raise InputError(f"the emissions have no token: their shape is {shape}")
        if mask is None:
            self.places, self.starts = places.ravel(), np.arange(0, places.size + 1, length)
        else:
            kept = decoding.kept_tokens(self._by_sequence(self._array("mask", mask)))
            self.places, self.starts = places[kept], np.zeros(sequences + 1, np.int64)
            kept.sum(1).cumsum(out=self.starts[1:])

    def trellis(self, emissions: Any, transitions: Any, first: Any, last: Any) -> Trellis:
        graph = np.concatenate([_floats(transitions), _floats(first)[None], _floats(last)[None]])
        if self.constraints is not None:
            graph[self.constraints < 0] = -np.inf
        rows = _floats(emissions).reshape(-1, self.shape[2]).take(self.places, 0)
        return decoding.trellis_of(rows, self.starts, graph)

    def padded(self, rows: np.ndarray) -> np.ndarray:
        """The kept tokens' rows in the emissions' shape, with zeros elsewhere."""
        result = np.zeros(self.shape, np.float32)
        result.reshape(-1, self.shape[2])[self.places] = rows
        return result

    def gold(self, tags: Any, names: list[Any]) -> np.ndarray:
        """The kept tokens' tags, once checked. Those that the mask leaves out may be anything."""
        array, count = self._array("tags", tags), self.shape[2]
        if array.dtype.kind not in "iu":
            raise InputError(f"tags must be whole numbers, not {tags.dtype}")
        gold = array.take(self.places).astype(np.int64, copy=False)
        if len(gold) and gold.view(np.uint64).max() >= count:
            token = (gold.view(np.uint64) >= count).argmax()
            raise InputError(
                f"{self._name(token)} is {gold[token]}, but tags run from 0 to {count - 1}; leave "
                "such tokens out with the mask, as in mask=tags >= 0"
            )
        if self.constraints is not None:
            self._require_allowed(gold, self.constraints < 0, names)
        return gold

    def _require_allowed(self, gold: np.ndarray, is_barred: np.ndarray, names: list[Any]) -> None:
        before, ends = np.roll(gold, 1), self.starts[1:] - 1
        before[self.starts[:-1]] = FIRST
        if (barred := is_barred[before, gold]).any():
            token = barred.argmax()
            place = "first" if before[token] == FIRST else f"after {names[before[token]]!r}"
        elif (barred := is_barred[LAST, gold[ends]]).any():
            token, place = ends[barred.argmax()], "last"
        else:
            return
        raise InputError(
            f"{self._name(token)} puts {names[gold[token]]!r} {place}, which allowed_transitions "
            "rules out; correct the tags, or allow it"
        )

    def _name(self, token: Any) -> str:
        return "tags[{}, {}]".format(*divmod(self.places[token], self.shape[1]))

    def _by_sequence(self, array: np.ndarray) -> np.ndarray:
        return array if self.batch_first else array.T

    def _array(self, name: str, tensor: Any) -> np.ndarray:
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.shape != self.shape[:2]:
            raise InputError(
                f"{name} must have the emissions' first two dimensions, {self.shape[:2]}, not "
                f"{tuple(tensor.shape)}"
            )
        return _floats(tensor) if tensor.is_floating_point() else tensor.numpy(force=True)


def _floats(tensor: Any) -> np.ndarray:
    """The tensor as a float32 array, which may share its memory."""
    return (tensor if tensor.dtype is torch.float32 else tensor.detach().float()).numpy(force=True)


class _LogLikelihoods(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: _PaddedBatch, gold: np.ndarray, *scores: Any) -> Any:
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
        return torch.from_numpy(values).to(scores[0].device, torch.float32)

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        batch, gold, trellis, posteriors, defined = ctx.known
        if torch.is_grad_enabled():  # The gradient will itself be differentiated.
            recursion = partial(_slow_log_likelihoods, batch, gold)
            return None, None, *_differentiate(recursion, ctx.saved_tensors, upstream)
        weights, labels, starts = _floats(upstream), trellis.labels, batch.starts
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


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: _PaddedBatch, *scores: Any) -> Any:
        ctx.save_for_backward(*scores)
        ctx.batch = batch
        marginals = batch.padded(decoding.token_marginals(batch.trellis(*scores)))
        return torch.from_numpy(marginals).to(scores[0].device, torch.result_type(*scores[:2]))

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        recursion = partial(_slow_marginals, ctx.batch)
        return None, *_differentiate(recursion, ctx.saved_tensors, upstream)


def _undefined(trellis: Trellis) -> np.ndarray | None:
    """Which sequences have a score of NaN or +inf, if any has."""
    if not decoding.is_defined(trellis.transitions):
        return np.ones(len(trellis.starts) - 1, bool)
    if decoding.is_defined(trellis.scores):
        return None
    return ~np.logical_and.reduceat((trellis.scores < np.inf).all(1), trellis.starts[:-1])


def _differentiate(function: Callable[..., Any], inputs: Any, upstream: Any) -> list[Any]:
    """The inputs' gradients through `function`, by autograd."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views stand in for the inputs, lest one that was made from another be counted twice.
        inputs = [tensor.view_as(tensor) for tensor in inputs]
        value, wanted = function(*inputs), [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(value, wanted, upstream.to(value), create_graph=again))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


def _like(array: np.ndarray, tensor: Any) -> Any:
    return torch.from_numpy(array).to(tensor) if tensor.requires_grad else None


def _slow_log_likelihoods(
    batch: _PaddedBatch, gold: np.ndarray, emissions: Any, *parameters: Any
) -> Any:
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


def _slow_marginals(batch: _PaddedBatch, emissions: Any, *parameters: Any) -> Any:
    rows, graph = (part.clamp(min=_RULED_OUT) for part in _scores(batch, emissions, *parameters))
    lengths = np.diff(batch.starts)
    forward = _arriving(rows, batch.starts[:-1], lengths, 1, graph[FIRST], graph[:FIRST])
    backward = _arriving(rows, batch.starts[1:] - 1, lengths, -1, graph[LAST], graph[:FIRST].T)
    result = rows.new_zeros(batch.shape).flatten(0, 1)
    result[batch.places] = (forward + rows + backward).softmax(1)
    return result.reshape(batch.shape)


def _scores(batch: _PaddedBatch, emissions: Any, transitions: Any, first: Any, last: Any) -> Any:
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
