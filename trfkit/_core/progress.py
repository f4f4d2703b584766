"""How long work reports on itself. The library prints nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from trfkit._core.public import public


@public
@dataclass(frozen=True)
class Progress:
    """One report to a `callback`: `done` of `total` steps of `stage`, and the latest figures."""

    stage: str
    done: int
    total: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)


Callback = Callable[[Progress], object]


def report(
    callback: Callback | None, stage: str, done: int, total: int | None = None, **metrics: float
) -> None:
    if callback is not None:
        callback(Progress(stage, done, total, metrics))
