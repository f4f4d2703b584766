"""Rescoring librispeech: the whole command's time and WER, and one table of language models."""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import trfkit
from benchmarks import harness, librispeech
from benchmarks.librispeech import Part
from benchmarks.neural_scores import CachedNeuralModel
from trfkit import asr
from trfkit._cli.output import show_table
from trfkit.asr._error_rates import Units, hypothesis_errors
from trfkit.asr._lists import best_rows

KNESER_NEY, NEURAL = "Kneser-Ney", "neural"
FOLDS = 5
# The usual recipe's pairs of a language-model weight and a reward for each word.
GRID = list(product(np.linspace(0, 1, 21), np.linspace(-2, 2, 17)))


def train_trf(text: Path, folder: Path) -> Path:
    valid = harness.corpus("novels/valid.txt.xz")
    run = harness.trfkit("lm", "train", text, "--valid", valid, "-o", folder / "trf", "--quiet")
    harness.figure("training the TRF, seconds", run.seconds)
    return folder / "trf"


def train_kneser_ney(text: Path, folder: Path) -> Path:
    options = "--model", "kn", "--order", 5, "--quiet"
    harness.trfkit("lm", "train", text, "-o", folder / "kn", *options)
    return folder / "kn"


def rescore(model: Path, dev: tuple[Path, Path], test: tuple[Path, Path]) -> harness.Run:
    tuning = "--tune-on", dev[0], "--tune-ref", dev[1]
    report = "--ref", test[1], "--json", "--quiet"
    return harness.trfkit("rescore", test[0], "--lm", model, *tuning, *report)


def whole_command(model: Path) -> None:
    run = rescore(model, librispeech.files("dev"), librispeech.files("test"))
    harness.figure("tuned on dev, test WER %", 100 * run.json["wer"], at_most=11.32)
    harness.figure("  whole command, seconds", run.seconds, at_most=10)
    harness.figure("  CPU seconds", run.cpu_seconds)
    harness.figure("  peak MiB", run.peak_mib)


def scaling(model: Path, dev: Part, test: Part, folder: Path) -> None:
    once, tenfold = (
        rescore(model, dev.write(folder / "dev", times), test.write(folder / "test", times))
        for times in (1, 10)
    )
    harness.figure("ten times dev and test, seconds", tenfold.seconds)
    harness.figure("  times as long", tenfold.seconds / once.seconds, at_most=10)
    harness.figure("  times the CPU", tenfold.cpu_seconds / once.cpu_seconds)
    harness.figure("  peak MiB", tenfold.peak_mib)


def scoring_seconds(model: Any, texts: list[str]) -> float:
    if isinstance(model, CachedNeuralModel):
        return model.cpu_seconds(texts)
    start = time.process_time()
    model.score_batch(texts)
    return time.process_time() - start


def difference(system: asr.ErrorRate, baseline: asr.ErrorRate) -> str:
    found = system.compare(baseline)
    return "{:+.2%} ({:+.2%} to {:+.2%})".format(found.difference, *found.interval).replace("%", "")


def table(models: dict[str, Any], dev: Part, test: Part) -> None:
    """Each model alone, then the neural one with each of the others."""
    seconds = {name: scoring_seconds(model, test.lists.texts) for name, model in models.items()}
    systems = [(name,) for name in models]
    systems += [(NEURAL, name) for name in models if name != NEURAL and NEURAL in models]
    choices = {("first pass",): test.lists.first_pass()}
    for names in systems:
        choices[names] = asr.Rescorer({n: models[n] for n in names}).fit(*dev).predict(test.lists)
    choices["oracle",] = asr.oracle(*test)
    rates = {names: asr.ErrorRate(test.references, best) for names, best in choices.items()}
    print(f"\nTest, tuned on {len(dev.lists):,} dev lists, with 95% intervals")
    rows = (
        [
            " + ".join(names),
            "{:.2%} ({:.2%} to {:.2%})".format(it.rate, *it.interval()).replace("%", ""),
            "" if names == ("first pass",) else difference(it, rates["first pass",]),
            f"{sum(map(seconds.get, names)):.2f}" if names in systems else "",
        ]
        for names, it in rates.items()
    )
    show_table(["", "WER %", "against the first pass", "scoring, CPU s"], rows)
    for names in systems:
        baselines = [(*names[:-1], KNESER_NEY)] if names[-1] not in (KNESER_NEY, NEURAL) else []
        for other in baselines + [names[:1]] * (len(names) > 1):
            title = f"{' + '.join(names)} against {' + '.join(other)}"
            print(f"{title}: {difference(rates[names], rates[other])}")


def grid_search(fit: Part, held_out: Part) -> dict[str, str]:
    def totals(lists: asr.NBestLists, weight: float, reward: float) -> np.ndarray:
        return (
            lists.scores["am"] + weight * lists.scores["lm"] + reward * lists.scores["word_count"]
        )

    errors = hypothesis_errors(*fit, Units())
    counts = [errors[best_rows(totals(fit.lists, *at), fit.lists.offsets)].sum() for at in GRID]
    return held_out.lists.best(totals(held_out.lists, *GRID[np.argmin(counts)]))


def cross_validation(model: Any, dev: Part) -> None:
    """The tuner beside a grid search, on speakers that neither has seen. Test plays no part."""
    lists = asr.Rescorer({"lm": model}).add_scores(dev.lists)
    lists = lists.with_scores({"word_count": [len(text.split()) for text in lists.texts]})
    folds = list(Part(lists, dev.references).folds(FOLDS))
    print(f"\nDev WER %, in {FOLDS} folds by speaker")
    rows = []
    for step in 1, 10, 100:
        tuned, searched = {}, {}
        for whole, held_out in folds:
            fit = whole.only(whole.lists.utterances[::step])
            tuned |= asr.Rescorer().fit(*fit).predict(held_out.lists)
            searched |= grid_search(fit, held_out)
        ours, grid = (asr.ErrorRate(dev.references, best) for best in (tuned, searched))
        rates = (f"{100 * it.rate:.2f}" for it in (ours, grid))
        rows.append([f"1 in {step}", *rates, difference(ours, grid)])
    show_table(["lists tuned on", "tuner", "grid", "difference"], rows)
    print(f"First pass: {100 * asr.ErrorRate(dev.references, lists.first_pass()).rate:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lm", type=Path, help="any model [default: train a TRF on --text]")
    parser.add_argument("--text", type=Path, help="Kneser-Ney's text [default: novels/train-1m]")
    parser.add_argument(
        "--neural", type=Path, metavar="CACHE", help="add distilgpt2, and keep its scores here"
    )
    parser.add_argument(
        "--bfloat16", action="store_true", help="for distilgpt2, with its own CACHE"
    )
    parser.add_argument(
        "--tuning-step", type=int, default=1, metavar="N", help="tune the table on 1 dev list in N"
    )
    parser.add_argument("--scaling", action="store_true", help="time ten times the lists")
    parser.add_argument("--cross-validate", action="store_true", help="judge the tuner inside dev")
    arguments = parser.parse_args()
    harness.heading("Rescoring")
    text = arguments.text or harness.corpus("novels/train-1m.txt.xz")
    dev, test = librispeech.read("dev"), librispeech.read("test")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = arguments.lm or train_trf(text, folder)
        whole_command(path)
        if arguments.scaling:
            scaling(path, dev, test, folder)
        model = trfkit.load(path)
        models = {KNESER_NEY: trfkit.load(train_kneser_ney(text, folder))}
        models["TRF" if model._kind == "trf" else path.name] = model
        for it in models.values():
            it.threads = 1
        if arguments.neural:
            models[NEURAL] = CachedNeuralModel(arguments.neural, arguments.bfloat16)
        table(models, dev.only(dev.lists.utterances[:: arguments.tuning_step]), test)
        if arguments.cross_validate:
            cross_validation(model, dev)


if __name__ == "__main__":
    main()
