"""The trainer that `CRF` uses unless it is given a `trainer_cls`."""

from typing import Any

from trfkit.compat.pycrfsuite import Trainer

__all__ = ["LinePerIterationTrainer"]

_SHOWN = {
    "time": "time={:.2f}",
    "loss": "loss={:.2f}",
    "active_features": "active={}",
    "avg_precision": "precision={:.3f}",
    "avg_recall": "recall={:.3f}",
    "avg_f1": "F1={:.3f}",
    "item_accuracy_float": "Acc(item/seq)={:.3f}",
    "instance_accuracy_float": "{:.3f}",
    "feature_norm": "feature_norm={:.2f}",
}


class LinePerIterationTrainer(Trainer):
    """Prints one line for each iteration, and at the end each label's scores on the dev data."""

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        figures = (shape.format(info[key]) for key, shape in _SHOWN.items() if key in info)
        print(f"Iter {info['num']:<3}", *figures)

    def on_optimization_end(self, log: str) -> None:
        if scores := (self.logparser.last_iteration or {}).get("scores"):
            width = max(map(len, ["Label", *scores]))
            print(f"{'Label':<{width}}  Precision     Recall         F1    Support")
            for label, score in sorted(scores.items()):
                rates = "".join(f"{rate or 0:11.3f}" for rate in score[3:])
                print(f"{label:<{width}}{rates}{score.ref:11}")
        super().on_optimization_end(log)
