"""Decoding emission scores that something else has made, such as a neural network."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.public import public
from trfkit._tagging.chain.trellis import (
    FIRST,
    LAST,
    MAX_NBEST,
    Trellis,
    allowed_graph,
    listed_pairs,
    log_graph,
    pad,
)
from trfkit._tagging.inputs.labels import MAX_LABELS, Label


@public
class LinearChain:
    """Decodes arrays of emission scores, such as a neural network's, without PyTorch.

    A labelling's score adds its emissions, its transitions, and the scores of its first and last
    labels. Its probability is proportional to the exponential of that.

    `emissions` is a (sequences, tokens, labels) array, or a list of (tokens, labels) arrays, of
    logits or log probabilities. A score of -inf rules a label out. Tokens where `mask` is 0 are
    left out of the chain and of the results.

    Args:
        transitions: The score of each label (row) being followed by each (column). By default 0.
        start_transitions: The score of each label coming first.
        end_transitions: The score of each label coming last.
        labels: The columns' names, which results then have in place of numbers.
        allowed_transitions: "bio", "bioes" or (label, next label) pairs, with None for either end.
    """

    def __init__(
        self,
        transitions: Any = None,
        *,
        start_transitions: Any = None,
        end_transitions: Any = None,
        labels: Sequence[Label] | None = None,
        allowed_transitions: Any = None,
    ) -> None:
        if transitions is None and labels is None:
            raise ParameterError("a LinearChain needs transitions, or labels to say how many")
        count = len(np.atleast_1d(transitions) if labels is None else labels)
        self._labels = label_names(labels, count)
        self._allowed = plain_transitions(allowed_transitions)
        self._scores = np.vstack(
            [
                _parameter("transitions", transitions, (count, count)),
                _parameter("start_transitions", start_transitions, (count,)),
                _parameter("end_transitions", end_transitions, (count,)),
            ]
        )
        self._graph = self._scores + constraints(self._allowed, labels, count)

    def decode(self, emissions: Any, mask: Any = None) -> list[list[Label]]:
        """Each sequence's likeliest labels."""
        return list(map(self._named, best_paths(self._trellis(emissions, mask))))

    def marginals(self, emissions: Any, mask: Any = None) -> list[np.ndarray]:
        """For each sequence, the probabilities as (tokens, labels)."""
        trellis = self._trellis(emissions, mask)
        marginals = token_marginals(trellis).astype(np.float64)
        return [marginals[a:b] for a, b in pairwise(trellis.starts)]

    def nbest(
        self, emissions: Any, n: int, mask: Any = None
    ) -> list[list[tuple[list[Label], float]]]:
        """For each sequence, up to `n` (labels, probability) pairs, the likeliest first."""
        lists = likeliest_paths(self._trellis(emissions, mask), n)
        return [[(self._named(path), chance) for path, chance in own] for own in lists]

    def __getstate__(self) -> dict[str, Any]:
        return {
            "transitions": self._scores[:FIRST],
            "start_transitions": self._scores[FIRST],
            "end_transitions": self._scores[LAST],
            "labels": self._labels,
            "allowed_transitions": self._allowed,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        LinearChain.__init__(self, **state)

    def _named(self, path: list[int]) -> list[Label]:
        return [self._labels[number] for number in path]

    def _trellis(self, emissions: Any, mask: Any) -> Trellis:
        count, parts = len(self._labels), []
        for number, scores in enumerate(emissions if isinstance(emissions, Iterable) else [0]):
            part = _floats(scores, f"emissions[{number}]")
            if part.shape != (0,) and (part.ndim != 2 or part.shape[1] != count):
                raise InputError(
                    f"emissions[{number}] has the shape {part.shape}, not (tokens, {count}); give "
                    "a list of sequences, even if there is only one"
                )
            parts.append(part.reshape(-1, count))
        if mask is not None:
            rows = [np.asarray(row) for row in mask] if isinstance(mask, Iterable) else None
            if rows is None or [row.shape for row in rows] != [part.shape[:1] for part in parts]:
                raise InputError("mask must have a 0 or a 1 for each token of the emissions")
            parts = [part[kept_tokens(row[None])[0]] for part, row in zip(parts, rows, strict=True)]
        starts = np.cumsum([0, *map(len, parts)])
        scores = np.concatenate([np.empty((0, count), np.float32), *parts])
        return trellis_of(scores, starts, self._graph)


def label_names(labels: Sequence[Label] | None, count: int) -> list[Any]:
    """The names as a list, which by default holds the numbers."""
    checks.integer("the number of labels", count, 1, MAX_LABELS)
    if labels is None:
        return list(range(count))
    # A set has no order, and a mapping such as id2label or label2id need not be in the columns'.
    if isinstance(labels, str) or not isinstance(labels, Sequence | np.ndarray):
        raise ParameterError("labels must be a list, in the order of the emissions' columns")
    names = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    if not len(names) == len(set(names)) == count:
        raise ParameterError(f"labels must be {count} different names, not {names!r:.80}")
    return names


def plain_transitions(allowed: Any) -> Any:
    """`allowed_transitions` in a form that can be read again, and pickled."""
    if allowed is None or (isinstance(allowed, str) and allowed in ("bio", "bioes")):
        return allowed
    return listed_pairs(allowed)


def constraints(allowed: Any, labels: Sequence[Label] | None, count: int) -> np.ndarray:
    """The allowed transitions as a graph of 0 and -inf, as trellis.py lays that out."""
    if isinstance(allowed, str) and labels is None:
        raise ParameterError(f"allowed_transitions={allowed!r} needs the labels' names, in labels=")
    return log_graph(allowed_graph(allowed, label_names(labels, count)))


def kept_tokens(mask: np.ndarray) -> np.ndarray:
    """A (sequences, tokens) mask as bool. The checks catch additive masks and padding masks."""
    kept = mask.astype(bool, copy=False)
    if kept is not mask and (kept != mask).any():
        raise InputError(f"mask must hold only 0 and 1, not {mask[kept != mask][0]}")
    if kept.shape[1] and not kept.any(1).all():
        raise InputError("mask leaves a sequence no token; it must be 1 at tokens and 0 at padding")
    return kept


def trellis_of(emissions: np.ndarray, starts: np.ndarray, graph: np.ndarray) -> Trellis:
    """A trellis from (tokens, labels) scores and a graph, as trellis.py lays that out."""
    trellis = Trellis(pad(emissions, -np.inf), starts, pad(graph[:FIRST]))
    with np.errstate(over="ignore", invalid="ignore"):  # `is_defined` looks for what these leave.
        trellis.add_at_ends(first=graph[FIRST], last=graph[LAST])
    return trellis


def is_defined(scores: np.ndarray) -> bool:
    """Whether there is no NaN or +inf, which the kernels would take for other scores."""
    return not scores.size or bool(scores.max() < np.inf)


def best_paths(trellis: Trellis) -> list[list[int]]:
    """Each sequence's best path. The trellis's scores are overwritten."""
    _require_defined(trellis)
    labels = trellis.viterbi(consume=True).tolist()
    paths = [labels[a:b] for a, b in pairwise(trellis.starts.tolist())]
    for number, path in enumerate(paths):
        if path and path[0] < 0:
            raise _no_path(number)
    return paths


def token_marginals(trellis: Trellis) -> np.ndarray:
    return _posteriors(trellis)[1].clip(0, 1)


def likeliest_paths(trellis: Trellis, n: int) -> list[list[tuple[list[int], float]]]:
    return trellis.likeliest(checks.integer("n", n, 1, MAX_NBEST), _posteriors(trellis)[0])


def _posteriors(trellis: Trellis) -> tuple[np.ndarray, np.ndarray]:
    _require_defined(trellis)
    log_z, marginals, _ = trellis.posteriors(count_pairs=False)
    if not np.isfinite(log_z).all():
        raise _no_path(int(np.isfinite(log_z).argmin()))
    return log_z, marginals


def _require_defined(trellis: Trellis) -> None:
    if not is_defined(trellis.transitions):
        raise InputError("the transitions hold NaN or +inf")
    if not is_defined(trellis.scores):
        token = (trellis.scores < np.inf).all(1).argmin()
        number = np.searchsorted(trellis.starts, token, "right") - 1
        raise InputError(f"the scores of sequence {number} hold NaN or +inf")


def _no_path(number: int) -> InputError:
    return InputError(
        f"no labelling of sequence {number} is possible; its scores of -inf and the allowed "
        "transitions rule them all out"
    )


def _floats(values: Any, name: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(values, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None


def _parameter(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.zeros(shape, np.float32) if values is None else _floats(values, name)
    if array.shape != shape:
        raise ParameterError(f"{name} must have the shape {shape}, not {array.shape}")
    if not is_defined(array):
        raise ParameterError(f"{name} holds NaN or +inf")
    return array
