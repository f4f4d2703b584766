"""Any trfkit language model inside flashlight-text's decoders. See docs/decoders.md."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from flashlight.lib.text import decoder

from trfkit.compat import kenlm

__all__ = ["LM"]

# A decoder does not keep its model's Python half alive, so the latest few are kept here.
_LATEST: deque["LM"] = deque(maxlen=8)


class LM(decoder.LM):
    """Stands where flashlight's `KenLM` does, and like it gives logarithms to base 10.

    `model` is a language model or its file. `words` is the decoder's `Dictionary`, or a list of its
    words by number. In each thread it serves one utterance at a time.

    A decoder does not keep a Python model alive. trfkit keeps the latest eight, so hold a reference
    if you make more.
    """

    def __init__(self, model: Any, words: Sequence[str] | Any) -> None:
        super().__init__()
        self._model = kenlm._word_by_word(model)
        self._word = words.get_entry if hasattr(words, "get_entry") else words.__getitem__
        self._local = threading.local()
        _LATEST.append(self)

    def start(self, start_with_nothing: bool) -> Any:
        state, own = decoder.LMState(), kenlm.State()
        (self._model.NullContextWrite if start_with_nothing else self._model.BeginSentenceWrite)(
            own
        )
        # For each of the decoder's states: the model's, and the score of the word that led there.
        self._local.states = {state: (own, 0.0)}
        return state

    def score(self, state: Any, usr_token_idx: int) -> tuple[Any, float]:
        return self._step(state, state.child(usr_token_idx), self._word(usr_token_idx))

    def finish(self, state: Any) -> tuple[Any, float]:
        return self._step(state, state.child(-1), "</s>")

    def _step(self, state: Any, child: Any, word: str) -> tuple[Any, float]:
        states = self._local.states
        if child not in states:
            own = kenlm.State()
            states[child] = own, self._model.BaseScore(states[state][0], word, own)
        return child, states[child][1]
