"""The CRF layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._tagging.chain import emissions as decoding
from trfkit._tagging.inputs.labels import MAX_LABELS, Label
from trfkit.torch import _recursion
from trfkit.torch._batch import Batch
from trfkit.torch._functions import LogLikelihoods, Marginals


class CRF(torch.nn.Module):
    """A linear-chain CRF over a network's scores. It takes pytorch-crf's calls and state dicts.

    `emissions` is (tokens, batch, num_tags), or (batch, tokens, num_tags) with `batch_first`.
    `tags` and `mask` have its first two dimensions. Tokens where the mask is 0 are left out,
    wherever they stand. An emission of -inf rules a tag out at that token.

    labels: the tags' names, for `allowed_transitions`. Results always have numbers.
    allowed_transitions: "bio", "bioes" or (label, next label) pairs, with None for either end of
        the sequence. The rest are ruled out in training and in decoding.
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
        """ln p(tags | emissions), whose negative is the loss.

        reduction: "none" for each sequence's, or their "sum", "mean" or "token_mean".
        """
        checks.choice("reduction", reduction, ("none", "sum", "mean", "token_mean"))
        batch, scores = self._read(emissions, mask)
        function = _recursion.log_likelihoods if _is_double(scores) else LogLikelihoods.apply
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
        result = Marginals.apply(batch, *scores)  # This also refuses scores that allow no path.
        return _recursion.marginals(batch, *scores) if _is_double(scores) else result

    @torch.compiler.disable
    def nbest(
        self, emissions: Tensor, n: int, mask: Tensor | None = None
    ) -> list[list[tuple[list[int], float]]]:
        """For each sequence, up to `n` (tags, probability) pairs, the likeliest first."""
        batch, scores = self._read(emissions, mask)
        return decoding.likeliest_paths(batch.trellis(*scores), n)

    def _read(self, emissions: Tensor, mask: Tensor | None) -> tuple[Batch, tuple[Tensor, ...]]:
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
        return Batch(shape, mask, self.batch_first, self._constraints), scores


def _is_double(scores: tuple[Tensor, ...]) -> bool:
    return torch.float64 in (scores[0].dtype, scores[1].dtype)
