"""What training leaves in a tagger, and how that is saved and pickled."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from trfkit._estimator import Estimator, State
from trfkit._io.folders import name_alone
from trfkit._tagging.chain.model import Chain, Outcome
from trfkit._tagging.chain.trellis import listed_pairs
from trfkit._tagging.features.combined import KINDS
from trfkit._tagging.inputs.labels import Label

if TYPE_CHECKING:
    from trfkit._tagging.treebank import TreebankParts


class FittedTagger(Estimator):
    _local: ClassVar[bool] = False
    _chain: Chain
    _outcome: Outcome
    _treebank: TreebankParts | None = None
    allowed_transitions: Any

    @property
    def classes_(self) -> list[Label]:
        """The labels, in the order in which training met them."""
        return list(self._fitted.labels)

    @property
    def transitions_(self) -> np.ndarray:
        """The score of each label (row) being followed by each (column); -inf if not allowed."""
        return self._fitted.transitions()

    @property
    def history_(self) -> list[dict[str, float]]:
        """The figures of each iteration of the latest training."""
        return self._trained.history

    @property
    def stop_reason_(self) -> str | None:
        """One of converged, plateau, precision, early_stopping, max_iterations and counted."""
        return self._trained.reason

    @property
    def objective_(self) -> float | None:
        """The value of the objective where training ended."""
        return self._trained.objective

    @property
    def n_iter_(self) -> int:
        """The number of iterations that training took."""
        return self._trained.iterations

    @property
    def _fitted(self) -> Chain:
        self._require_fitted()
        return self._chain

    @property
    def _trained(self) -> Outcome:
        self._require_fitted()
        return self._outcome

    def _is_fitted(self) -> bool:
        return hasattr(self, "_chain")

    def __reduce__(self) -> tuple[Any, ...]:
        build, (kind, params, state) = super().__reduce__()
        return build, (kind, params if state is None else _without_sources(params), state)

    def __deepcopy__(self, memo: dict[int, Any]) -> FittedTagger:
        """Unlike a pickle, a copy stays with its author, and can be fitted again."""
        state = self._whole_state() if self._is_fitted() else None
        return self._build(*copy.deepcopy((self.get_params(), state), memo))

    def _saved_params(self) -> dict[str, Any]:
        params = _without_sources(super()._saved_params())
        if not isinstance(self.allowed_transitions, str | os.PathLike | None):
            params["allowed_transitions"] = listed_pairs(self.allowed_transitions)
        return params

    def _whole_state(self) -> State:
        meta, arrays = self._chain.state()
        if self._treebank is not None:
            meta["treebank"], more = self._treebank.state()
            arrays |= more
        return meta | {"training": self._outcome.state()}, arrays

    def _state(self) -> State:
        meta, arrays = self._whole_state()
        for kind, source in meta["features"].get("sources", ()):
            if kind == "encoder":  # Until now it had its whole path, for a cluster's workers.
                source["name"] = name_alone(source["name"])
        return meta, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        tuned = dict(meta["training"].get("tuned") or {}) or None
        self._outcome = Outcome(**meta["training"] | {"tuned": tuned})
        self._chain = Chain.restore(meta, arrays, self._local)
        if "treebank" in meta:
            if not all(isinstance(label, str) for label in self._chain.labels):
                raise ValueError("a treebank's labels are strings")
            from trfkit._tagging.treebank import TreebankParts

            self._treebank = TreebankParts.restore(meta["treebank"], arrays)

    def _describe(self) -> dict[str, Any]:
        chain, outcome = self._fitted, self._outcome
        templates = chain.features.templates
        return {
            "labels": len(chain.labels),
            "templates": None if templates is None else len(templates),
            "attributes": chain.weights.attributes,
            "features": outcome.features,
            "active_features": int(np.count_nonzero(chain.weights.values)),
            "objective": outcome.objective,
            "iterations": outcome.iterations,
            "stop_reason": outcome.reason,
        }


def _without_sources(params: dict[str, Any]) -> dict[str, Any]:
    """The arguments as a fitted model keeps them: with no folders and no dicts' contents."""
    for name in params.keys() & {"template", "allowed_transitions", *KINDS}:
        if isinstance(given := params[name], Mapping):
            params[name] = "(a dict, which was not saved)"
        elif isinstance(given, str | os.PathLike):
            params[name] = name_alone(given)
        elif name == "gazetteer" and given is not None:
            params[name] = list(map(name_alone, given))
    return params
