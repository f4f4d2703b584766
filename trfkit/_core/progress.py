"""How long work reports on itself. The library prints nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from trfkit._core.public import public


@public
@dataclass(frozen=True)
class Progress:
    """What a `callback` is given while long work runs.

    Attributes:
        stage: The name of the present stage.
        done: How many of its steps are done.
        total: How many it has, if that is known.
        metrics: The latest figures, by name.
    """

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
