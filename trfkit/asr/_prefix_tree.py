"""Sentences packed so that a neural model reads each shared beginning once.

The hypotheses of a list differ in a word or two. In a tree of their prefixes, a token that attends
to its ancestors alone, at the position of its depth, sees just what it would in its own sentence.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

Tokens = tuple[int, ...]


@dataclass
class PrefixTree:
    tokens: list[int] = field(default_factory=list)  # [nodes]
    depths: list[int] = field(default_factory=list)  # [nodes]
    # For each sentence, the nodes that hold all its tokens but the last, which is only predicted.
    paths: dict[Tokens, list[int]] = field(default_factory=dict)

    def add(self, sentence: Tokens, shared: list[int]) -> list[int]:
        """Add a sentence that begins with the nodes `shared`, and return its path."""
        own = range(len(shared), len(sentence) - 1)
        path = [*shared, *range(len(self.tokens), len(self.tokens) + len(own))]
        self.tokens += sentence[own.start : own.stop]
        self.depths += own
        self.paths[sentence] = path
        return path

    def visibility(self) -> np.ndarray:
        """[nodes, nodes]: whether the column is the row's node or one of its ancestors."""
        visible = np.zeros((len(self.tokens),) * 2, bool)
        for path in self.paths.values():
            visible[np.ix_(path, path)] = True
        return np.tril(visible)


def pack(sentences: Iterable[Tokens], size: int) -> Iterator[PrefixTree]:
    """Trees of at most `size` nodes, except where one sentence alone needs more."""
    tree = PrefixTree()
    path: list[int] = []
    for sentence in sorted(set(sentences)):
        shared = []
        for node, token in zip(path, sentence[:-1], strict=False):
            if tree.tokens[node] != token:
                break
            shared.append(node)
        if tree.paths and len(tree.tokens) + len(sentence) - 1 - len(shared) > size:
            yield tree
            tree, shared = PrefixTree(), []
        path = tree.add(sentence, shared)
    if tree.paths:
        yield tree
