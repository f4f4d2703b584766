"""A training run's figures under python-crfsuite's names, and their text in CRFsuite's layout."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from trfkit._metrics.evaluation import Evaluation

# For each figure: its name in `CRF.history_`, and its title in the log.
_FIGURES = {
    "loss": ("objective", "Loss"),
    "feature_norm": ("weight_norm", "Feature norm"),
    "error_norm": ("gradient_norm", "Error norm"),
    "active_features": ("active", "Active features"),
    "linesearch_trials": ("evaluations", "Line search trials"),
    "linesearch_step": ("step", "Line search step"),
    "time": ("seconds", "Seconds required for this iteration"),
}


class LabelScore(NamedTuple):
    """Tokens that are right, predicted and in the data. A label not in the data has no rates."""

    match: int
    model: int
    ref: int
    precision: float | None
    recall: float | None
    f1: float | None


class TrainLog:
    """What python-crfsuite parses out of CRFsuite's messages. Here they are made from it."""

    def __init__(self) -> None:
        self.log: list[str] = []
        self.last_log = ""
        self.iterations: list[dict[str, Any]] = []
        self.last_iteration: dict[str, Any] | None = None
        self.featgen_percent = 0
        self.featgen_num_features: int | None = None
        self.featgen_seconds: float | None = None
        self.training_seconds: float | None = None
        self.storing_seconds: float | None = None
        self._totals: dict[str, float] = {"linesearch_trials": 1, "time": 0.0}

    def _add_iteration(self, line: Mapping[str, float], held_out: Evaluation | None) -> str:
        """Record a line of `CRF.history_`, and give its text."""
        info: dict[str, Any] = {"num": line["iteration"], "scores": {}}
        info |= {key: line[name] for key, (name, _) in _FIGURES.items() if name in line}
        for key in self._totals.keys() & info.keys():  # The history adds these up.
            info[key], self._totals[key] = info[key] - self._totals[key], info[key]
        if held_out is not None:
            info |= _holdout_figures(held_out)
        self.iterations.append(info)
        self.last_iteration = info
        return "\n".join([*_lines(info, held_out), "", ""])


def _holdout_figures(result: Evaluation) -> dict[str, Any]:
    confusion = result.confusion
    counts = zip(confusion.diagonal().tolist(), confusion.sum(0).tolist(), strict=True)
    scores = {}
    for (label, own), (match, model) in zip(result.by_label.items(), counts, strict=True):
        rates = own[:3] if own.support else (None, None, None)
        scores[label] = LabelScore(match, model, own.support, *rates)
    right_sequences = round(result.sequence_accuracy * result.sequences)
    averages = {
        f"avg_{rate}": sum(getattr(own, rate) for own in result.by_label.values()) / len(scores)
        for rate in ("precision", "recall", "f1")
    }
    return averages | {
        "scores": scores,
        "item_accuracy": Fraction(int(confusion.trace()), result.tokens),
        "item_accuracy_float": result.accuracy,
        "instance_accuracy": Fraction(right_sequences, result.sequences),
        "instance_accuracy_float": result.sequence_accuracy,
    }


def _lines(info: Mapping[str, Any], held_out: Evaluation | None) -> Iterator[str]:
    yield f"***** Iteration #{info['num']} *****"
    for key, (_, title) in _FIGURES.items():
        if key in info:
            yield f"{title}: {info[key]:{'d' if isinstance(info[key], int) else 'f'}}"
    if held_out is None:
        return
    yield "Performance by label (#match, #model, #ref) (precision, recall, F1):"
    for label, score in info["scores"].items():
        rates = ", ".join("******" if rate is None else f"{rate:.4f}" for rate in score[3:])
        yield f"    {label}: {score[:3]} ({rates})"
    averages = "({avg_precision:f}, {avg_recall:f}, {avg_f1:f})".format_map(info)
    yield f"Macro-average precision, recall, F1: {averages}"
    for unit, total in ("Item", held_out.tokens), ("Instance", held_out.sequences):
        share = info[f"{unit.lower()}_accuracy"]
        yield f"{unit} accuracy: {share * total} / {total} ({float(share):.4f})"
