"""A Hugging Face causal model as a scorer of sentences.

The hypotheses of a list differ in a word or two. In a tree of their prefixes, a token that attends
to its ancestors alone, at the position of its depth, sees just what it would in its own sentence.
So the network reads each shared beginning once.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._core.progress import Callback, report
from trfkit._io.huggingface import open_network
from trfkit._io.text import Source

Tokens = tuple[int, ...]

# Enough rows for fast matrix products, and few enough that attention stays a small part.
_TREE_NODES = 256
_LOGIT_ROWS = 4  # Normalised at a time, so that they stay in cache.
# A chat model's own start and end mark a turn. It was pretrained on documents that end in these.
_DOCUMENT_ENDS = ("<|endoftext|>", "<|end_of_text|>")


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


class NeuralLanguageModel:
    """A causal language model from the Hugging Face hub or a folder. Needs the `neural` extra.

    `NAME@REVISION` takes a branch, tag or commit. With `bfloat16`, processors that have it are
    several times faster, and scores move by about a tenth of a nat. Only safetensors weights are
    opened, and a repository's own code never runs.

    Attributes:
        source: What opens it again: its name with the commit that was read, or its folder's name.
        threads: If it is set, a limit for torch, which holds for the whole process.
    """

    threads: int | None = None

    def __init__(self, name: Source, *, bfloat16: bool = False) -> None:
        self.name = os.fspath(name)
        self.bfloat16 = bfloat16
        self._tokenizer, self._network, self.source = _load(self.name)
        self._start, self._end = _document_marks(self._tokenizer)
        self._tokenizer_lock = threading.Lock()
        if self._looks_ahead():
            raise _not_causal(self.name, "is a masked model, which sees the word that it predicts")
        self._reads_trees = self._check_trees()
        if bfloat16:
            _halve(self._network)

    def __repr__(self) -> str:
        return f"NeuralLanguageModel({self.name!r}, bfloat16={self.bfloat16})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(NeuralLanguageModel, bfloat16=self.bfloat16), (self.source,)

    def __deepcopy__(self, _: object) -> "NeuralLanguageModel":
        return self

    def score_batch(
        self, sentences: Sequence[str], *, callback: Callback | None = None
    ) -> np.ndarray:
        """The natural-log probability of each sentence, its end included.

        A sentence is scored as a document, even by a model that was tuned for chat. Lists in upper
        case are put in lower case.
        """
        import torch

        torch.set_num_threads(self.threads or torch.get_num_threads())
        encoded = self._encode(sentences)
        scores: dict[Tokens, float] = {}
        total = len(set(encoded))
        for tree in pack(encoded, _TREE_NODES if self._reads_trees else 0):
            scores.update(self._score_tree(tree))
            report(callback, "neural scores", len(scores), total)
        return np.array([scores[sentence] for sentence in encoded])

    def _encode(self, sentences: Sequence[str]) -> list[Tokens]:
        if isinstance(sentences, str):
            raise InputError("give a list of sentences, not one string")
        if not len(sentences):
            return []
        with self._tokenizer_lock:
            pieces = self._tokenizer(
                list(sentences), add_special_tokens=False, split_special_tokens=True, verbose=False
            )["input_ids"]
        limit = getattr(self._network.config, "max_position_embeddings", None)
        for sentence, tokens in zip(sentences, pieces, strict=True):
            if limit and len(tokens) >= limit:
                raise InputError(
                    f"{self.name} reads {limit - 1:,} tokens at most, and the sentence that begins "
                    f"{sentence[:40]!r} has {len(tokens):,}; split the utterance"
                )
        return [(self._start, *tokens, self._end) for tokens in pieces]

    def _score_tree(self, tree: PrefixTree) -> dict[Tokens, float]:
        import torch

        inputs = {"input_ids": torch.tensor([tree.tokens])}
        if len(tree.paths) > 1:
            dtype = self._network.dtype
            mask = torch.from_numpy(~tree.visibility()).to(dtype) * torch.finfo(dtype).min
            inputs["attention_mask"] = mask[None, None]
            inputs["position_ids"] = torch.tensor([tree.depths])
        with torch.inference_mode():
            logits = self._network(**inputs, use_cache=False).logits[0]
            log_z = torch.cat([rows.float().logsumexp(1) for rows in logits.split(_LOGIT_ROWS)])
            return {
                sentence: float((logits[path, list(sentence[1:])].float() - log_z[path]).sum())
                for sentence, path in tree.paths.items()
            }

    def _looks_ahead(self) -> bool:
        """Whether later words change the prediction of an earlier one."""
        import torch

        first, second = self._encode(["one two three four", "one two ten nine"])
        length = min(len(first), len(second))
        with torch.inference_mode():
            rows = torch.tensor([first[:length], second[:length]])
            logs = self._network(input_ids=rows, use_cache=False).logits[:, 0].log_softmax(-1)
        return not torch.allclose(logs[0], logs[1], atol=1e-2)

    def _check_trees(self) -> bool:
        """Whether a tree gives the scores that its sentences get alone.

        Recurrent models, and those that find positions from the mask, cannot read one. A sliding
        window would be lost under our mask, which a short trial cannot show.
        """
        if getattr(self._network.config, "sliding_window", None):
            return False
        trial = self._encode(["one two three four", "one two ten", "one six three"])
        try:
            together = self._score_tree(next(pack(trial, _TREE_NODES)))
        except (IndexError, RuntimeError, TypeError, ValueError):
            return False
        alone = (item for tree in pack(trial, 0) for item in self._score_tree(tree).items())
        return all(abs(together[sentence] - score) < 1e-3 for sentence, score in alone)


def _load(name: str) -> tuple[Any, Any, str]:
    tokenizer, network, pinned, missing = open_network(name, "AutoModelForCausalLM")
    if network.config.is_encoder_decoder:
        raise _not_causal(name, "predicts text only from an encoder's input")
    if missing:
        raise _not_causal(name, f"lacks weights of a language model, such as {missing[0]}")
    if tokenizer.eos_token_id is None:
        raise _not_causal(name, "has no end-of-text token")
    # The dot keeps the hub from being asked for a model that has a folder's name.
    return tokenizer, network, pinned or f"./{Path(name).absolute().name}"


def _document_marks(tokenizer: Any) -> tuple[int, int]:
    """The tokens before and after a document."""
    special = tokenizer.get_added_vocab()
    end = next((special[x] for x in _DOCUMENT_ENDS if x in special), tokenizer.eos_token_id)
    has_start = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
    return tokenizer.bos_token_id if has_start else end, end


def _not_causal(name: str, reason: str) -> InputError:
    return InputError(f"{name} {reason}; give a causal model such as GPT-2")


def _halve(network: Any) -> None:
    """Turn the network to bfloat16.

    GPT-2's logits lie near -100, where bfloat16 steps by 0.5. Taking the mean row from the output
    layer brings them near zero and leaves the softmax as it was, unless logits are capped first.
    """
    import torch

    if not getattr(network.config, "final_logit_softcapping", None):
        head = network.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.detach() - head.weight.detach().mean(0))
    network.to(torch.bfloat16)
