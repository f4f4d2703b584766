import pickle
import re

import pytest

from trfkit import InputError, asr
from trfkit.asr._huggingface import _document_marks

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

NAME = "distilbert/distilgpt2"
SENTENCES = ["the cat sat on the mat", "the cat sat", "", "the cat sad on the mat", "naïve 中"]


@pytest.fixture(scope="module")
def model():
    return asr.NeuralLanguageModel(NAME)


@pytest.fixture(scope="module")
def expected():
    """The library's own loss, a sentence at a time."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    network = transformers.AutoModelForCausalLM.from_pretrained(NAME)
    rows = (tokenizer(f"<|endoftext|>{text}<|endoftext|>")["input_ids"] for text in SENTENCES)
    with torch.inference_mode():
        batches = (torch.tensor([row]) for row in rows)
        return [-float(network(ids, labels=ids).loss) * (ids.shape[1] - 1) for ids in batches]


def test_prefix_trees_give_each_sentence_its_own_score(model, expected):
    assert model._reads_trees
    assert model.score_batch(SENTENCES * 2) == pytest.approx(expected * 2, abs=1e-3)


def test_half_precision_stays_close(expected):
    model = pickle.loads(pickle.dumps(asr.NeuralLanguageModel(NAME, bfloat16=True)))
    assert model.score_batch(SENTENCES) == pytest.approx(expected, abs=0.5)


def test_a_chat_model_scores_documents_and_a_copy_has_the_same_commit(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, bos_token="<", eos_token=">")
    assert _document_marks(tokenizer) == (50256, 50256)
    assert re.fullmatch(f"{NAME}@[0-9a-f]{{40}}", model.source)


def test_bad_input(model, tmp_path):
    with pytest.raises(InputError, match="1,023 tokens at most"):
        model.score_batch(["word " * 2000])
    with pytest.raises(InputError, match="cannot open"):
        asr.NeuralLanguageModel(tmp_path)


def test_the_command_prefers_english(command):
    lists = "utt am text\nu -1 HE WAS BORN IN KNEW YOLK\nu -1.5 HE WAS BORN IN NEW YORK\n"
    result = command("rescore", "--lm", f"hf:{NAME}", stdin=lists)
    assert result.stdout == "u HE WAS BORN IN NEW YORK\n"


@pytest.mark.parametrize(
    ("kind", "message"), [("RobertaForMaskedLM", "masked model"), ("RobertaModel", "lacks weights")]
)
def test_a_model_that_is_not_causal_is_refused(kind, message, model, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.RobertaConfig(num_attention_heads=1, initializer_range=0.5, **sizes)
    getattr(transformers, kind)(config).save_pretrained(tmp_path)
    model._tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=message):
        asr.NeuralLanguageModel(tmp_path)
