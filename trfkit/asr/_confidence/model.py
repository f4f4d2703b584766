"""The estimator that gives each recognised word the probability that it is right."""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from trfkit import _load
from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._estimator import Estimator, State
from trfkit._io.text import Source
from trfkit._lm.base import KINDS, LanguageModel
from trfkit._optim.batch import minimize
from trfkit.asr._confidence.crf import SausageChains, SausageLikelihood, weight_count
from trfkit.asr._confidence.encoding import Encoder
from trfkit.asr._confidence.familiarity import WordCounts
from trfkit.asr._confidence.features import Evidence, gather
from trfkit.asr._confidence.sausages import Sausages
from trfkit.asr._confidence.states import NONE, right_states, state_entries
from trfkit.asr._confidence.views import LatticeViews, ListViews
from trfkit.asr._confidence.words import Word
from trfkit.asr._formats.timed import ignores_case
from trfkit.asr._lattices.lattice import checked_lattices
from trfkit.asr._lists import NBestLists, best_rows
from trfkit.asr._neural import NeuralLanguageModel
from trfkit.asr._pairing import check_references
from trfkit.asr._rescorer import Decoded, Rescorer, references_of
from trfkit.asr._scorers import Models, WordMap

HYPOTHESES = ("first-pass", "consensus", "crf")
_BATCH = 1_000  # Utterances whose features are held at once, when predicting.


class ConfidenceModel(Estimator):
    """A linear-chain CRF over sausages. A word's confidence is its marginal probability.

    It is fitted on n-best lists or on lattices, and then takes more of the same decoder's.

    Args:
        models: Language models, as for `Rescorer`. A saved file holds a copy of each, or a neural
            model's name.
        l1, l2: Penalties on the weights' sizes and on their squares. With l1, OWL-QN trains it.
        fold_case, word_maps: As for `Rescorer`.
        max_iterations: A limit for L-BFGS.

    Attributes:
        objective_, n_iter_: Where training ended.
    """

    _kind = "confidence"

    def __init__(
        self,
        models: Models = (),
        *,
        l1: float = 0.0,
        l2: float = 2.0,
        fold_case: bool = False,
        word_maps: Mapping[str, WordMap] | None = None,
        max_iterations: int = 1000,
    ) -> None:
        self.models = models
        self.l1 = l1
        self.l2 = l2
        self.fold_case = fold_case
        self.word_maps = word_maps
        self.max_iterations = max_iterations

    def fit(
        self,
        decoded: Decoded,
        references: Mapping[str, str] | None = None,
        *,
        callback: Callback | None = None,
    ) -> "ConfidenceModel":
        """Train on a decoder's output for speech that neither it nor the models were trained on."""
        l1, l2 = checks.number("l1", self.l1), checks.number("l2", self.l2)
        limit = checks.integer("max_iterations", self.max_iterations, 1)
        rescorer = Rescorer(self.models, fold_case=self.fold_case, word_maps=self.word_maps)
        views: ListViews | LatticeViews
        if isinstance(decoded, NBestLists):
            references = references_of(decoded, references)
            check_references(references, decoded.utterances)
            decoded = rescorer.add_scores(decoded, callback=callback)
            views = ListViews.fit(rescorer, decoded, references)
        else:
            rescorer.fit(decoded, references := references or {}, callback=callback)
            views = LatticeViews(rescorer, dict(decoded[0]._held.scales))
        counts = WordCounts.fit(references)
        sausages, evidence = _observe(decoded, rescorer, views, counts, references, callback)
        if not len(evidence.table):
            raise InputError("the hypotheses hold no words, so there is nothing to learn from")
        encoders = (
            Encoder.fit(evidence.slice_numbers, evidence.slice_words),
            Encoder.fit(evidence.rival_numbers, evidence.rival_words),
        )
        fold_case = ignores_case(references, rescorer.fold_case)
        states = right_states(sausages, evidence.table, references, fold_case)
        result = minimize(
            SausageLikelihood(_chains(evidence, *encoders), states),
            np.zeros(weight_count(*(encoder.width for encoder in encoders))),
            l1=l1,
            l2=l2,
            plateau=1e-3,
            memory=20,
            max_iterations=limit,
            threads=1,
            callback=callback,
        )
        self._rescorer, self._views, self._encoders = rescorer, views, encoders
        self._counts, self._weights = counts, result.weights.astype(np.float32)
        self.objective_, self.n_iter_ = result.objective, result.iterations
        return self

    def predict(
        self, decoded: Decoded, *, hypothesis: str = "first-pass", callback: Callback | None = None
    ) -> dict[str, list[Word]]:
        """Each utterance's words with their confidences.

        `hypothesis` says which words: the decoder's (first-pass), each slice's likeliest by
        posterior (consensus), or each slice's likeliest by this model (crf).
        """
        checks.choice("hypothesis", hypothesis, HYPOTHESES)
        words = {}
        for sausages, chances, _ in self._infer(decoded, callback):
            is_crf = hypothesis == "crf"
            chosen = best_rows(chances, sausages._offsets) if is_crf else sausages._path(hypothesis)
            words.update(sausages._words_at(chosen, chances))
        return words

    def predict_marginals(self, decoded: Decoded) -> dict[str, list[dict[str | None, float]]]:
        """For each slice, the probability of each word, of no word (""), and of another (None)."""
        marginals: dict[str, list[dict[str | None, float]]] = {}
        for sausages, chances, none in self._infer(decoded, None):
            for utterance, part in sausages._parts():
                marginals[utterance] = [
                    dict([*sausages._rivals(at, chances).items(), (None, float(none[at]))])
                    for at in range(part.start, part.stop)
                ]
        return marginals

    def save(self, path: Source) -> None:
        self._require_fitted()
        for name, model in self._rescorer.models.items():
            if not isinstance(model, LanguageModel | NeuralLanguageModel):
                raise ParameterError(f"{name} is not a trfkit model; pickle this one instead")
        super().save(path)

    def _infer(
        self, decoded: Decoded, callback: Callback | None
    ) -> Iterator[tuple[Sausages, np.ndarray, np.ndarray]]:
        """Batches of sausages, with each entry's marginal and each slice's of "none of these"."""
        self._require_fitted()
        if not isinstance(decoded, NBestLists):
            checked_lattices(decoded)
        if isinstance(decoded, NBestLists) != isinstance(self._views, ListViews):
            raise InputError(f"this model was trained on {self._describe()['input']}; give those")
        for start in range(0, len(decoded), _BATCH):
            some = slice(start, start + _BATCH)
            batch = decoded._subset(some) if isinstance(decoded, NBestLists) else decoded[some]
            sausages, evidence = _observe(batch, self._rescorer, self._views, self._counts)
            marginals = _chains(evidence, *self._encoders).marginals(self._weights).clip(0, 1)
            chances = np.zeros(len(sausages._words))
            chances[evidence.table[evidence.table >= 0]] = marginals[evidence.table >= 0]
            report(callback, "confidence", start + len(batch), len(decoded))
            yield sausages, chances, marginals[:, NONE]

    def _is_fitted(self) -> bool:
        return hasattr(self, "_weights")

    def _saved_params(self) -> dict[str, Any]:
        return {**super()._saved_params(), "models": []}  # The state holds them.

    def _state(self) -> State:
        arrays = {"weights": self._weights, **self._counts.arrays()}
        arrays |= self._encoders[0].arrays("slice") | self._encoders[1].arrays("rival")
        models = {}
        for number, (name, model) in enumerate(self._rescorer.models.items()):
            models[name], own = _pack(model)
            arrays |= {f"{number}.{key}": array for key, array in own.items()}
        meta = {"models": models, "fold_case": self._rescorer.fold_case}
        meta |= {"objective": self.objective_, "iterations": self.n_iter_}
        meta["word_maps"] = self._rescorer.word_maps
        if isinstance(self._views, ListViews):
            meta |= {"rescorer": self._rescorer._settings(), "scales": self._views.scales}
        elif self._views.rescorer:
            meta["lattice_rescorer"] = self._rescorer._settings()
            meta["lattice_scales"] = self._views.scales
        return meta, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        models = {
            name: _unpack(saved, arrays, f"{number}.")
            for number, (name, saved) in enumerate(dict(meta["models"]).items())
        }
        self.models, self._views = self.models or models, LatticeViews(None, {})
        self.objective_, self.n_iter_ = float(meta["objective"]), int(meta["iterations"])
        if "rescorer" in meta:
            self._rescorer = Rescorer._from_settings(meta["rescorer"], models)
            total, decoder = map(float, meta["scales"])
            self._views = ListViews(self._rescorer, [total, decoder])
        elif "lattice_rescorer" in meta:
            self._rescorer = Rescorer._from_settings(meta["lattice_rescorer"], models)
            self._views = LatticeViews(self._rescorer, dict(meta["lattice_scales"]))
        else:
            options = {name: meta[name] for name in ("fold_case", "word_maps")}
            self._rescorer = Rescorer(models, **options)
        self._encoders = Encoder.restore(arrays, "slice"), Encoder.restore(arrays, "rival")
        self._counts, self._weights = WordCounts.restore(arrays), arrays["weights"]
        if self._weights.shape != (weight_count(*(encoder.width for encoder in self._encoders)),):
            raise ValueError("the weights do not fit the features")

    def _describe(self) -> dict[str, Any]:
        return {
            "input": "n-best lists" if isinstance(self._views, ListViews) else "lattices",
            "objective": self.objective_,
            "iterations": self.n_iter_,
            "features": len(self._weights),
            "language_models": list(self._rescorer.models),
        }


def _observe(
    decoded: Decoded,
    rescorer: Rescorer,
    views: Any,
    counts: WordCounts,
    training_references: Mapping[str, str] | None = None,
    callback: Callback | None = None,
) -> tuple[Sausages, Evidence]:
    sausages, facts, word_facts = views(decoded, callback)
    table, frequencies = state_entries(sausages), counts.of_entries(sausages, training_references)
    scorers = rescorer._scorers
    return sausages, gather(sausages, table, facts, word_facts, frequencies, scorers, callback)


def _chains(evidence: Evidence, slices: Encoder, rivals: Encoder) -> SausageChains:
    return SausageChains.of(
        evidence.starts,
        evidence.table,
        slices.encode(evidence.slice_numbers, evidence.slice_words),
        rivals.encode(evidence.rival_numbers, evidence.rival_words),
    )


def _pack(model: Any) -> State:
    if isinstance(model, NeuralLanguageModel):
        return {"kind": "neural", "name": model.name, "bfloat16": model.bfloat16}, {}
    if not isinstance(model, LanguageModel):
        return {"kind": "object", "object": model}, {}  # It pickles, but `save` refuses it.
    meta, arrays = model._state()
    return {"kind": model._kind, "params": model._saved_params(), "state": meta}, arrays


def _unpack(saved: dict[str, Any], arrays: dict[str, np.ndarray], prefix: str) -> Any:
    if saved["kind"] == "neural":
        return NeuralLanguageModel(saved["name"], bfloat16=saved["bfloat16"])
    if saved["kind"] == "object" and hasattr(saved["object"], "score_batch"):
        return saved["object"]
    model_class = pkgutil.resolve_name(_load._KINDS[checks.choice("kind", saved["kind"], KINDS)])
    own = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
    return model_class._build(saved["params"], (saved["state"], own))
