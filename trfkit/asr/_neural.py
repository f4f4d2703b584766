"""A Hugging Face causal model as a scorer of sentences. Only this file imports torch."""

import importlib.util
import os
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, TrfkitError
from trfkit._core.progress import Callback, report
from trfkit._io.text import Source
from trfkit.asr._prefix_tree import PrefixTree, Tokens, pack

# Enough rows for fast matrix products, and few enough that attention stays a small part.
_TREE_NODES = 256
_LOGIT_ROWS = 4  # Normalised at a time, so that they stay in cache.


class NeuralLanguageModel:
    """A causal language model from the Hugging Face hub or a folder. Needs the `neural` extra.

    With `bfloat16`, processors that have it are several times faster, and scores move by about a
    tenth of a nat. Only safetensors weights are opened, and a repository's own code never runs.
    """

    def __init__(self, name: Source, *, bfloat16: bool = False) -> None:
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise TrfkitError(f"{name} needs torch and transformers; install trfkit[neural]")
        self.name = os.fspath(name)
        self.bfloat16 = bfloat16
        self._tokenizer, self._network = _load(self.name)
        self._tokenizer_lock = threading.Lock()
        if self._looks_ahead():
            raise _not_causal(self.name, "is a masked model, which sees the word that it predicts")
        self._reads_trees = self._check_trees()
        if bfloat16:
            _halve(self._network)

    def __repr__(self) -> str:
        return f"NeuralLanguageModel({self.name!r}, bfloat16={self.bfloat16})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(NeuralLanguageModel, bfloat16=self.bfloat16), (self.name,)

    def score_batch(
        self, sentences: Sequence[str], *, callback: Callback | None = None
    ) -> np.ndarray:
        """The natural-log probability of each sentence, its end included."""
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
        start, end = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        return [(end if start is None else start, *tokens, end) for tokens in pieces]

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


def _reopen(name: str, bfloat16: bool) -> NeuralLanguageModel:
    """Older pickles call this."""
    return NeuralLanguageModel(name, bfloat16=bfloat16)


def _load(name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot open {name} as a causal model ({cause}); give its name on the Hugging Face "
            "hub, or its folder"
        ) from None
    if config.is_encoder_decoder:
        raise _not_causal(name, "predicts text only from an encoder's input")
    if missing := sorted(loading["missing_keys"]):
        raise _not_causal(name, f"lacks weights of a language model, such as {missing[0]}")
    if tokenizer.eos_token_id is None:
        raise _not_causal(name, "has no end-of-text token")
    return tokenizer, network.to(torch.float32).eval()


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
