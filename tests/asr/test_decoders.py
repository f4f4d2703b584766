"""A language model inside other packages' decoders."""

import gc
import math

import numpy as np
import pytest

import trfkit

decoder = pytest.importorskip("flashlight.lib.text.decoder")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORDS = ["<unk>", "THE", "BOAT", "COAT"]
LETTERS = "-|THEBOAC"


def test_flashlight_gets_the_models_own_scores_and_choice(trigram, trigram_file):
    trie = decoder.Trie(len(LETTERS), 1)
    for number, word in enumerate(WORDS[1:], 1):
        trie.insert(list(map(LETTERS.index, f"{word}|")), number, 0)
    heard = np.full((9, len(LETTERS)), -20, np.float32)
    heard[range(9), list(map(LETTERS.index, "THE|COAT|"))] = 0
    heard[4, LETTERS.index("B")] = -1
    options = decoder.LexiconDecoderOptions(
        10, 9, 50, 1, 0, -math.inf, 0, False, decoder.CriterionType.CTC
    )
    search = decoder.LexiconDecoder(
        options, trie, trfkit.compat.flashlight.LM(trigram_file, WORDS), 1, 0, 0, [], False
    )
    gc.collect()
    for _ in range(2):
        best = search.decode(heard.ctypes.data, *heard.shape)[0]
        assert [WORDS[at] for at in best.words if at >= 0] == ["THE", "BOAT"]
        assert best.score == pytest.approx(trigram.score("the boat") / math.log(10) - 1, abs=1e-4)


@pytest.mark.parametrize("how", [{}, {"characters": True}])
@pytest.mark.parametrize("text", ["The old sailor, Zoë, unloads the boat.", "船 sails"])
def test_a_texts_gains_add_up_to_its_score(text, how, samples):
    model = trfkit.NgramLanguageModel(3, **how).fit(samples / "text.valid.txt")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    fusion = trfkit.compat.transformers.LogitsProcessor(model, tokenizer, weight=0.5)
    tokens, total = tokenizer(f"<|endoftext|>{text}<|endoftext|>")["input_ids"], 0.0
    for at, token in enumerate(tokens[1:], 1):
        scores = torch.full((1, len(tokenizer)), -9.0).index_fill(1, torch.tensor(token), 0)
        total += float(fusion(torch.tensor([tokens[:at]]), scores)[0, token])
    assert total == pytest.approx(0.5 * (model.score(text) + sum(map(str.isalpha, text))), abs=1e-3)
