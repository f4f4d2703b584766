"""Rescoring librispeech with hot words, and with lists in capitals or with punctuation.

    python -m benchmarks.hotwords MODEL [--dev]

A rare word is one outside the 5,000 commonest of novels/train-1m. Distractors are drawn from the
rare words of that text and of all the references.
"""

import argparse
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import trfkit
from benchmarks import harness, librispeech
from benchmarks.librispeech import Part
from trfkit import asr
from trfkit._io.text import read_lines

COMMON, DISTRACTORS, MANY = 5_000, 100, 20_000
FORMS: dict[str, Callable[[str], str]] = {
    "upper case": str.upper,
    "capitals and punctuation": lambda text: f"{text.capitalize()}.".replace(" and ", ", and "),
}


def wer(rescorer: asr.Rescorer, part: Part) -> float:
    best = rescorer.predict(part.lists)
    return 100 * asr.ErrorRate(part.references, best, fold_case=True, strip_punctuation=True).rate


def forms(model: object, dev: Part, test: Part, plain: float) -> None:
    def dressed(part: Part, dress: Callable[[str], str]) -> Part:
        texts = {key: list(map(dress, part.lists.texts[rows])) for key, rows in part.lists._rows()}
        references = {key: dress(text) for key, text in part.references.items()}
        return Part(asr.NBestLists(texts, part.lists.scores), references)

    for name, dress in FORMS.items():
        rescorer = asr.Rescorer([model]).fit(*dressed(dev, dress))
        harness.figure(
            f"  lists in {name}", wer(rescorer, dressed(test, dress)), at_most=plain + 0.03
        )


def speed(path: Path, phrases: list[str]) -> None:
    (dev, dev_ref), (test, _) = librispeech.files("dev"), librispeech.files("test")
    job = "rescore", test, "--lm", path, "--tune-on", dev, "--tune-ref", dev_ref, "--quiet"
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "hot")).write_text("\n".join(phrases))
        plain, hot = (
            min(harness.trfkit(*job, "--threads", 1, *more).cpu_seconds for _ in range(3))
            for more in ([], ["--hotwords", file])
        )
    harness.figure(f"{len(phrases):,} phrases, times the processor time", hot / plain, at_most=1.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--dev", action="store_true", help="use halves of dev, to choose settings")
    given = parser.parse_args()
    model = trfkit.load(given.model).set_params(threads=1)
    dev = librispeech.read("dev")
    dev, test = next(dev.folds(2)) if given.dev else (dev, librispeech.read("test"))
    lines = read_lines(harness.corpus("novels/train-1m.txt.xz"))
    counts = Counter(word for _, line in lines for word in line.split())
    common = {word for word, _ in counts.most_common(COMMON)}
    said = {key: set(x.split()) - common for key, x in (dev.references | test.references).items()}
    rng, rare = random.Random(0), sorted((counts.keys() - common).union(*said.values()))
    others = {key: [x for x in rng.sample(rare, DISTRACTORS) if x not in said[key]] for key in said}
    lists = {key: [*sorted(said[key]), *others[key]] for key in said}

    harness.heading("WER %")
    rescorer = asr.Rescorer([model]).fit(*dev)
    harness.figure("no hot words", plain := wer(rescorer, test))
    harness.figure("  untuned", wer(asr.Rescorer([model]), test))
    forms(model, dev, test, plain)
    tuned = asr.Rescorer([model], hotwords=lists).fit(*dev)
    for name, each in {"tuned": tuned, "default": rescorer}.items():
        found = wer(each.set_hotwords(lists), test)
        weight = each.weights_for(test.lists)["hotwords"]
        harness.figure(f"hot words at the {name} weight, {weight:.1f}", found, at_most=10.55)
        alone = wer(each.set_hotwords(others), test)
        harness.figure("  distractors alone", alone, at_most=plain + 0.05)
    if not given.dev:
        words = sorted(common)
        phrases = rng.sample(rare, MANY // 2)
        phrases += [" ".join(rng.choices(words, k=rng.randint(2, 4))) for _ in range(MANY // 2)]
        speed(given.model, phrases)


if __name__ == "__main__":
    main()
