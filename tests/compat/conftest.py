import random

import pytest

LABELS = ["O", "B-X", "I-X", "中 :\\"]


def sequences(count, seed):
    """Noisy labels that depend on the word and on the label before, over every kind of value."""
    rng, X, y = random.Random(seed), [], []
    for _ in range(count):
        xseq, yseq, label = [], [], 0
        for _ in range(rng.randint(1, 9)):
            label = rng.choice([[0, 0, 1, 3], [0, 2, 2], [0, 1, 2], [0, 3]][label])
            word = 4 * label + rng.randrange(7)
            xseq.append(
                {
                    "bias": 1.0,
                    "word": f"wö:{word}",
                    "even": word % 2 == 0,
                    "size": round(rng.gauss(label / 2 - 0.6, 1), 2),
                    "near": {"noise": str(rng.randrange(30)), "tags": ["a", "bc"[word % 2]]},
                }
            )
            yseq.append(LABELS[label])
        X.append(xseq)
        y.append(yseq)
    return X, y


@pytest.fixture(scope="session")
def train():
    return sequences(120, 0)


@pytest.fixture(scope="session")
def test():
    return sequences(40, 1)


@pytest.fixture(scope="session")
def real():
    return pytest.importorskip("pycrfsuite", reason="needs python-crfsuite")


@pytest.fixture(scope="session")
def real_sklearn():
    return pytest.importorskip("sklearn_crfsuite", reason="needs sklearn-crfsuite")


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    """Trains with either package. Gives the trainer, and the path of its model."""

    def run(package, data, algorithm="lbfgs", **params):
        trainer = package.Trainer(algorithm, params, verbose=False)
        for xseq, yseq in zip(*data, strict=True):
            trainer.append(xseq, yseq)
        path = str(tmp_path_factory.mktemp("model") / "model.crfsuite")
        trainer.train(path)
        return trainer, path

    return run
