"""from-crfsuite.md, neural-networks.md, cluster.md, and the pages' parts on spaCy and encoders."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import trfkit

X = [[{"word": "Lima", "title": True}, {"word": "sleeps", "title": False}]]
y = [["B-LOC", "O"]]
LABELS = ["O", "B-PER", "I-PER"]


def test_sklearn_crfsuite(write, run):
    pytest.importorskip("sklearn")
    from trfkit.compat import sklearn_crfsuite
    from trfkit.compat.sklearn_crfsuite import CRF, metrics, scorers

    crf = sklearn_crfsuite.CRF(c1=0.1, c2=0.1, max_iterations=100, model_filename="ner.crfsuite")
    assert crf.fit(X, y).predict_single(X[0]) == y[0]
    assert crf.predict_marginals(X)[0][0]["B-LOC"] > 0.5
    assert crf.state_features_["word:Lima", "B-LOC"] > 0
    assert crf.transition_features_["B-LOC", "O"] > 0
    assert crf.training_log_.iterations
    assert metrics.flat_accuracy_score(y, crf.predict(X)) == scorers.flat_accuracy(crf, X, y) == 1
    assert CRF(model_filename="ner.crfsuite").predict_single(X[0]) == y[0]
    for algorithm in "lbfgs", "l2sgd", "ap", "pa", "arow":
        other = CRF(algorithm, min_freq=0, all_possible_states=True, all_possible_transitions=True)
        other.fit(X * 3, y * 3, X_dev=X, y_dev=y)
        assert pickle.loads(pickle.dumps(other)).predict_single(X[0]) == y[0]
        assert Path(other.modelfile.name).exists()

    model = trfkit.load("ner.crfsuite")
    assert model.predict_nbest(X, 3, allowed_transitions="bio")[0][0][0] == y[0]
    model.save("ner.model")
    write("features.txt", "B-LOC\tword\\:Lima\nO\tword\\:sleeps\n")
    assert run("info ner.crfsuite --json")
    assert run("tagger tag ner.crfsuite features.txt").split()[2::3] == y[0]
    assert run("tagger eval ner.crfsuite features.txt --json")["accuracy"] == 1


def test_pycrfsuite():
    from trfkit.compat import pycrfsuite

    trainer = pycrfsuite.Trainer(verbose=False)
    trainer.append(X[0], y[0])
    trainer.set_params({"c2": 0.1, "linesearch": "Backtracking", "max_linesearch": 5})
    trainer.train("ner.crfsuite")
    tagger = pycrfsuite.Tagger()
    tagger.open("ner.crfsuite")
    assert tagger.tag(X[0]) == y[0]
    assert 0.5 < tagger.marginal("B-LOC", 0) < 1


def test_plain_arrays():
    chain = trfkit.LinearChain(labels=LABELS, allowed_transitions="bio")
    emissions = [[[1.0, 0.5, 0.0], [0.0, 1.0, 3.0]]]
    assert pickle.loads(pickle.dumps(chain)).decode(emissions) == [["B-PER", "I-PER"]]
    assert chain.marginals(emissions)[0][0, 2] == 0


@pytest.mark.slow
def test_the_torch_layer():
    torch = pytest.importorskip("torch")
    from trfkit.torch import CRF

    crf = CRF(len(LABELS), batch_first=True, labels=LABELS, allowed_transitions="bio")
    emissions = torch.zeros(2, 3, 3, requires_grad=True)
    tags = torch.tensor([[1, 2, 0], [0, 1, -100]])
    mask = tags >= 0
    for _ in range(20):
        [gradient] = torch.autograd.grad(crf(emissions, tags, mask, reduction="mean"), emissions)
        emissions = emissions + gradient
    assert crf.decode(emissions, mask) == [[1, 2, 0], [0, 1]]
    each = crf(emissions, tags, mask, "none").detach().numpy()
    for reduction, count in ("sum", 1), ("mean", 2), ("token_mean", 5):
        assert crf(emissions, tags, mask, reduction).item() == pytest.approx(each.sum() / count)
    sums = crf.marginals(emissions, mask).sum(2).detach().numpy()
    assert sums == pytest.approx(mask.float().numpy(), abs=1e-5)
    assert crf.nbest(emissions, 3, mask)[1][0] == ([0, 1], pytest.approx(np.exp(each[1]), abs=1e-5))

    arrays = {name: tensor.numpy() for name, tensor in crf.state_dict().items()}
    assert set(arrays) == {"start_transitions", "transitions", "end_transitions"}
    chain = trfkit.LinearChain(**arrays, labels=LABELS, allowed_transitions="bio")
    assert chain.nbest(emissions.detach().numpy(), 3, mask.numpy())[1][0][0] == ["O", "B-PER"]


@pytest.mark.slow
def test_spacy():
    spacy = pytest.importorskip("spacy")
    trfkit.CRF().fit([{"text": "Ada wrote", "label": [[0, 3, "PER"]]}]).save("roles.model")
    trfkit.CRF().fit([["Ada", "wrote"]], [["PROPN", "VERB"]]).save("pos.model")
    nlp = spacy.blank("en")
    nlp.add_pipe("trfkit", config={"model": "roles.model"})
    nlp.add_pipe("trfkit", "tags", config={"model": "pos.model"})
    nlp.add_pipe("trfkit", "pos", config={"model": "pos.model", "sets": "pos"})
    nlp.to_disk("pipeline")
    doc = spacy.load("pipeline")("Ada wrote")
    assert [(span.text, span.label_) for span in doc.ents] == [("Ada", "PER")]
    assert len(doc.spans["trfkit"].attrs["scores"]) == 1
    assert (doc[1].tag_, doc[1].pos_) == ("VERB", "VERB")


@pytest.mark.slow
def test_hugging_faces_networks(write, run):
    transformers = pytest.importorskip("transformers")
    write(
        "net/vocab.txt", "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ada", "wrote"])
    )
    transformers.BertTokenizerFast.from_pretrained("net").save_pretrained("net")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=7, num_hidden_layers=4, **sizes)
    transformers.BertModel(config).save_pretrained("net")
    write("names.txt", "Ada\tB-PER\nwrote\tO\n\n" * 3)
    run("tagger train names.txt -o model --encoder net --no-tune")
    Path("net").rename("moved")
    assert run("tagger eval model names.txt --encoder moved --json")["accuracy"] == 1

    lists = "utt\tam\ttext\nu\t-1\tborn in knew yolk\nu\t-1.5\tborn in New York\n"
    best = run("rescore - --lm hf:distilbert/distilgpt2 --bfloat16", lists)
    assert best == "u born in New York\n"


@pytest.mark.slow
def test_a_cluster(write, run):
    for name in "ab":
        write(f"news/{name}.txt", "Ada\tB-PER\nwrote\tO\n\n" * 3)
        write(f"text/{name}.txt", f"the boat sails\nthe {name} boat\n")
        write(f"examples/{name}.txt", "V verb=join prep=as\nN verb=is prep=of\n" * 2)
    pytest.importorskip("distributed")
    from benchmarks.loopback import Loopback

    with Loopback() as cluster:
        cluster.scale(1)
        on = f"--scheduler {cluster.address}"
        run(f"tagger train news -o crf {on}")
        run(f"tagger tag crf news -o tagged {on}")
        assert run(f"tagger eval crf news/a.txt {on} --json")["f1"] == 1
        run(f"lm train text -o kn --model kn --memory-limit 8 {on}")
        run(f"lm score kn text -o scores {on}")
        assert run(f"lm eval kn text/a.txt {on} --json") == run("lm eval kn text/a.txt --json")
        run(f"maxent train examples -o maxent {on}")
        with trfkit.use_cluster(cluster.address):
            model = trfkit.CRF().fit(trfkit.TaggedFile("news/a.txt"))
    assert model.predict([["Ada", "wrote"]]) == [["B-PER", "O"]]
    assert Path("tagged/a.txt").read_text() == run("tagger tag crf news/a.txt")
    assert Path("scores/b.txt").read_text() == run("lm score kn text/b.txt")
    local = trfkit.MaxEnt().fit("examples")
    assert trfkit.load("maxent").objective_ == pytest.approx(local.objective_, rel=1e-4)
