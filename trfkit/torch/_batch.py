"""Between padded tensors and the kernels' sequences, which lie end to end."""

from typing import Any

import numpy as np
import torch

from trfkit._core.errors import InputError
from trfkit._tagging.chain.emissions import kept_tokens, trellis_of
from trfkit._tagging.chain.trellis import FIRST, LAST, Trellis


class Batch:
    """Where a batch's tokens are, and the constraints on their labels.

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
            kept = kept_tokens(self._by_sequence(self._array("mask", mask)))
            self.places, self.starts = places[kept], np.zeros(sequences + 1, np.int64)
            kept.sum(1).cumsum(out=self.starts[1:])

    def trellis(self, emissions: Any, transitions: Any, first: Any, last: Any) -> Trellis:
        graph = np.concatenate([floats(transitions), floats(first)[None], floats(last)[None]])
        if self.constraints is not None:
            graph[self.constraints < 0] = -np.inf
        rows = floats(emissions).reshape(-1, self.shape[2]).take(self.places, 0)
        return trellis_of(rows, self.starts, graph)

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
        return floats(tensor) if tensor.is_floating_point() else tensor.numpy(force=True)


def floats(tensor: Any) -> np.ndarray:
    """In single precision and on the CPU. It may share the tensor's memory."""
    return (tensor if tensor.dtype is torch.float32 else tensor.detach().float()).numpy(force=True)
