"""A small LSTM language model, to compare with models of the same text and vocabulary."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn

SIZE, DROPOUT, EPOCHS, RATE = 200, 0.25, 6, 0.006
COMMON_WORDS = 1000  # The rest share one class of an adaptive softmax, which is far faster.
TRAINING_TOKENS, SCORING_TOKENS = 1000, 8000  # In a batch.


class Lstm(nn.Module):
    """Each sentence is read alone, as the other models read it. `words` go from the commonest."""

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__()
        self.numbers = {word: number for number, word in enumerate(["</s>", *words])}
        self.inputs = nn.Embedding(len(self.numbers), SIZE)
        nn.init.normal_(self.inputs.weight, std=0.1)
        self.cell, self.drop = nn.LSTM(SIZE, SIZE), nn.Dropout(DROPOUT)
        self.outputs = nn.AdaptiveLogSoftmaxWithLoss(
            SIZE, len(self.numbers), [COMMON_WORDS], div_value=2, head_bias=True
        )

    def _batches(self, texts: Sequence[str], tokens: int) -> Iterator[tuple[list, torch.Tensor]]:
        """Sentences of like length: their places, and their words as [time, sentences], then -1."""
        unknown = self.numbers["<unk>"]
        rows = [[0, *(self.numbers.get(word, unknown) for word in t.split()), 0] for t in texts]
        order = sorted(range(len(rows)), key=lambda place: -len(rows[place]))
        at = 0
        while at < len(order):
            places = order[at : at + max(1, tokens // len(rows[order[at]]))]
            at += len(places)
            padded = [torch.tensor(rows[place]) for place in places]
            yield places, nn.utils.rnn.pad_sequence(padded, padding_value=-1)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        """ln p of each word after the first, and 0 past the ends."""
        states = self.cell(self.drop(self.inputs(words[:-1].clamp(min=0))))[0]
        used = words[1:] >= 0
        scores = self.outputs(self.drop(states[used]), words[1:][used]).output
        return torch.zeros(used.shape).masked_scatter(used, scores)

    def fit(self, train: Sequence[str], valid: Sequence[str]) -> "Lstm":
        batches = [words for _, words in self._batches(train, TRAINING_TOKENS)]
        optimiser = torch.optim.AdamW(self.parameters(), RATE, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, EPOCHS * len(batches))
        for epoch in range(1, EPOCHS + 1):
            self.train()
            for number in torch.randperm(len(batches)).tolist():
                optimiser.zero_grad()
                (-self(batches[number]).sum() / TRAINING_TOKENS).backward()
                optimiser.step()
                schedule.step()
            perplexity = math.exp(-np.concatenate(self.word_scores(valid)).mean())
            print(f"  LSTM, epoch {epoch}: valid perplexity {perplexity:.1f}", flush=True)
        return self

    @torch.no_grad()
    def word_scores(self, texts: Sequence[str]) -> list[np.ndarray]:
        self.eval()
        found = {}
        for places, words in self._batches(texts, SCORING_TOKENS):
            columns = zip(self(words).T.double().numpy(), (words[1:] >= 0).sum(0), strict=True)
            found |= {p: column[:size] for p, (column, size) in zip(places, columns, strict=True)}
        return [found[place] for place in range(len(texts))]

    def score_batch(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([scores.sum() for scores in self.word_scores(texts)])
