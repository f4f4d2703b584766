"""Tuning a rescorer on lattices.

New weights find new paths, whose errors the tuner had not seen. So searching and tuning take turns,
on the paths of every round, until a search has about as many errors as the tuner foresaw.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._core.progress import Callback
from trfkit.asr._error_rates import hypothesis_errors
from trfkit.asr._lattices.lattice import Lattice, first_pass_of
from trfkit.asr._lattices.search import lists_of
from trfkit.asr._lists import NBestLists
from trfkit.asr._pairing import check_references
from trfkit.asr._plausibility import review_first_pass

if TYPE_CHECKING:
    from trfkit.asr._rescorer import Rescorer

MAX_ROUNDS = 9
_SETTLED = 0.01
_CLEARLY = 0.03  # Later weights were tuned on more paths, so earlier ones must do this much better.


def tune_on_lattices(
    rescorer: "Rescorer",
    lattices: Sequence[Lattice],
    references: Mapping[str, str] | None,
    callback: Callback | None,
) -> None:
    if references is None:
        raise ParameterError("lattices hold no references; give them too")
    check_references(references, first_pass := first_pass_of(lattices))
    counting = rescorer.unit, rescorer.fold_case
    review_first_pass(f"{len(lattices):,} lattices", first_pass, references, *counting)

    def errors_of(scored: NBestLists) -> float:
        best = NBestLists({key: [text] for key, text in rescorer.predict(scored).items()})
        return float(hypothesis_errors(best, references, *counting).sum())

    for name in "weights_", "mixture_":
        vars(rescorer).pop(name, None)
    paths: list[list[np.ndarray]] = [[] for _ in lattices]
    tried, foreseen = [], math.inf
    for done in range(MAX_ROUNDS + 1):
        found = rescorer._best_paths(lattices, callback)
        errors = errors_of(scored := rescorer.add_scores(lists_of(lattices, found)))
        tried.append((errors, rescorer._terms(scored)[0], rescorer._shares()))
        if done == MAX_ROUNDS or abs(errors - foreseen) <= _SETTLED * errors:
            break
        paths = [own + more for own, more in zip(paths, found, strict=True)]
        pooled = rescorer.add_scores(lists_of(lattices, paths))
        rescorer._tune(pooled, references, callback)
        foreseen = errors_of(pooled)
    enough = (1 + _CLEARLY) * min(errors for errors, *_ in tried)
    rescorer.weights_, rescorer.mixture_ = [each[1:] for each in tried if each[0] <= enough][-1]
