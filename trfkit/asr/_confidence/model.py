"""The estimator that gives each recognised word the probability that it is right."""

import logging
import math
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, asdict, dataclass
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
from trfkit._plots import chart
from trfkit.asr._confidence.crf import (
    NONE,
    RampEncoder,
    SausageChains,
    SausageLikelihood,
    right_states,
    weight_count,
)
from trfkit.asr._confidence.features import LatticeViews, ListViews, WordCounts, gather
from trfkit.asr._confidence.sausages import Sausages, build_sausages
from trfkit.asr._error_rates import MIN_UTTERANCES, ErrorRate, Units, has_markers, hypothesis_errors
from trfkit.asr._huggingface import NeuralLanguageModel
from trfkit.asr._lattice import checked_lattices, lists_of
from trfkit.asr._lists import MAX_SCORE, NBestLists, best_rows
from trfkit.asr._rescorer import Decoded, Rescorer
from trfkit.asr._scorers import Models, WordMap
from trfkit.asr._transcripts import Word, Words, check_references, words_of

HYPOTHESES = ("first-pass", "consensus", "crf")
_BATCH = 1_000  # Utterances whose features are held at once, when predicting.
_SUREST = 1e-7  # A confidence of exactly 0 or 1 would make one mistake cost without limit.
_DET_TICKS = np.array([0.5, 2, 5, 10, 20, 40, 60, 80, 95])  # In per cent.

logger = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class ConfidenceModel(Estimator):
    """A linear-chain CRF over sausages. A word's confidence is its marginal probability.

    It is fitted on n-best lists or on lattices, and then takes more of the same decoder's.

    Args:
        models: Language models, as for `Rescorer`. A saved file holds a copy of each, or a neural
            model's name.
        l1: The penalty on the weights' sizes. With it, OWL-QN trains the model.
        l2: The penalty on their squares.
        fold_case: As for `Rescorer`, and so are `strip_punctuation` and `word_maps`.
        max_iterations: A limit for L-BFGS.

    Attributes:
        objective_: The objective where training ended.
        n_iter_: The number of iterations.
    """

    _kind = "confidence"

    models: Models = ()
    _: KW_ONLY
    l1: float = 0.0
    l2: float = 2.0
    fold_case: bool | None = None
    strip_punctuation: bool | None = None
    word_maps: Mapping[str, WordMap] | None = None
    max_iterations: int = 1000

    def fit(
        self,
        decoded: Decoded,
        references: Mapping[str, str] | None = None,
        *,
        callback: Callback | None = None,
    ) -> "ConfidenceModel":
        """Train on a decoder's output for speech that neither it nor the models were trained on.

        A bin's states are its candidate words, no word, and "none of these", which also stands for
        rivals past the twelfth. States go by role, so transitions can learn that errors come in
        runs. The features are posteriors under several weightings, the entropy of the bin and its
        neighbours, the word and its context, its duration and acoustic score, and each language
        model's scores. Each number becomes ramps between its quantiles.
        """
        l1, l2 = checks.number("l1", self.l1), checks.number("l2", self.l2)
        limit = checks.integer("max_iterations", self.max_iterations, 1)
        how = {key: getattr(self, key) for key in ("fold_case", "strip_punctuation", "word_maps")}
        rescorer = Rescorer(self.models, unit="word", **how)
        if isinstance(decoded, NBestLists):
            decoded = lists = rescorer.add_scores(decoded, callback=callback)
        else:
            lists = lists_of(decoded)
        references, units = rescorer._counting(lists, references)
        errors = hypothesis_errors(lists, references, units)
        if len(lists) >= MIN_UTTERANCES and not errors[lists.offsets[:-1]].any():
            raise InputError(
                "the first pass has no errors to learn from; give references that are not the "
                "decoder's own output"
            )
        rescorer.fit(decoded, references, callback=callback)
        if isinstance(decoded, NBestLists):
            views: Any = ListViews.fit(rescorer, decoded, errors)
        else:
            scales = [dict(lattice._links.scales) for lattice in decoded]
            views = LatticeViews(rescorer, scales[0] if all(x == scales[0] for x in scales) else {})
        counts, observed = WordCounts.fit(references), views(decoded, callback)
        frequencies = counts.of_entries(observed.sausages, references)
        evidence = gather(observed, frequencies, rescorer._scorers, callback)
        if not len(evidence.table):
            raise InputError("the hypotheses hold no words, so there is nothing to learn from")
        encoders = (
            RampEncoder.fit(evidence.bin_numbers, evidence.bin_words),
            RampEncoder.fit(evidence.rival_numbers, evidence.rival_words),
        )
        states = right_states(observed.sausages, evidence.table, references, units)
        result = minimize(
            SausageLikelihood(SausageChains.of(evidence, *encoders), states),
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

        `hypothesis` says which words: the decoder's (first-pass), each bin's likeliest by
        posterior (consensus), or each bin's likeliest by this model (crf).
        """
        checks.choice("hypothesis", hypothesis, HYPOTHESES)
        words = {}
        for sausages, chances, _ in self._infer(decoded, callback):
            is_crf = hypothesis == "crf"
            chosen = best_rows(chances, sausages._offsets) if is_crf else sausages._path(hypothesis)
            words.update(sausages._words_at(chosen, chances))
        return words

    def predict_marginals(self, decoded: Decoded) -> dict[str, list[dict[str | None, float]]]:
        """For each bin, the probability of each word, of no word (""), and of another (None)."""
        marginals: dict[str, list[dict[str | None, float]]] = {}
        for sausages, chances, none in self._infer(decoded, None):
            for utterance, part in sausages._parts():
                marginals[utterance] = [
                    dict([*sausages._rivals(at, chances).items(), (None, float(none[at]))])
                    for at in range(part.start, part.stop)
                ]
        return marginals

    def sausages(self, decoded: Decoded) -> Sausages:
        """The sausages of the decoder's own scores: the baseline for this model."""
        self._require_fitted()
        if not isinstance(decoded, NBestLists):
            return build_sausages(self._views.rescaled(checked_lattices(decoded)))
        tuned = self._rescorer.weights_  # For a column of unknown meaning there is no other.
        return build_sausages(decoded, weights={x: tuned.get(x, 0.0) for x in decoded._doubts})

    def save(self, path: Source) -> None:
        self._require_fitted()
        for name, model in self._rescorer.models.items():
            if not isinstance(model, LanguageModel | NeuralLanguageModel):
                raise ParameterError(f"{name} is not a trfkit model; pickle this one instead")
        super().save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Once it is fitted, its state holds the models, which may have been given as paths."""
        build, (kind, params, state) = super().__reduce__()
        return build, (kind, params | ({"models": ()} if state else {}), state)

    def _infer(
        self, decoded: Decoded, callback: Callback | None
    ) -> Iterator[tuple[Sausages, np.ndarray, np.ndarray]]:
        """Batches of sausages, with each entry's marginal and each bin's of "none of these"."""
        self._require_fitted()
        lattices = () if isinstance(decoded, NBestLists) else checked_lattices(decoded)
        if any(lattice._lacks_first_pass for lattice in lattices):
            logger.warning(
                "Sphinx's lattices lack the scores by which it chose, so their first pass is their "
                "likeliest path; for the decoder's own words, give those with `first_pass=`"
            )
        if isinstance(decoded, NBestLists) != isinstance(self._views, ListViews):
            raise InputError(f"this model was trained on {self._describe()['input']}; give those")
        for start in range(0, len(decoded), _BATCH):
            some = slice(start, start + _BATCH)
            batch = decoded._subset(some) if isinstance(decoded, NBestLists) else decoded[some]
            sausages = (observed := self._views(batch, None)).sausages
            counts = self._counts.of_entries(sausages, None)
            evidence = gather(observed, counts, self._rescorer._scorers, None)
            chains = SausageChains.of(evidence, *self._encoders)
            marginals = chains.marginals(self._weights).clip(0, 1)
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
        meta: dict[str, Any] = {"models": models, "fold_case": self._rescorer.fold_case}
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
            given = meta["lattice_scales"].items()
            scales = {name: checks.number(name, x, -MAX_SCORE, MAX_SCORE) for name, x in given}
            self._views = LatticeViews(self._rescorer, scales)
        else:
            options = {name: meta[name] for name in ("fold_case", "word_maps")}
            self._rescorer = Rescorer(models, **options)
        self._encoders = RampEncoder.restore(arrays, "slice"), RampEncoder.restore(arrays, "rival")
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


def _pack(model: Any) -> State:
    if isinstance(model, NeuralLanguageModel):
        return {"kind": "neural", "name": model.source, "bfloat16": model.bfloat16}, {}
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


class ConfidenceQuality:
    """Judges each word right if the alignment with the fewest errors pairs it with itself.

    Attributes:
        confidences, correct: Arrays with an item for each word.
        error_rate: The words' `ErrorRate`.
        equal_error_rate: Where as large a share of wrong words is accepted as of right words is
            rejected. Ties are interpolated. NaN if the words are all right or all wrong.
        normalized_cross_entropy: NIST's: 1 is perfect, and 0 is no better than a constant.
    """

    def __init__(
        self,
        references: Mapping[str, str],
        words: Words,
        *,
        fold_case: bool | None = None,
        strip_punctuation: bool | None = None,
    ) -> None:
        check_references(references, words)
        texts = {key: " ".join(word.word for word in some) for key, some in words.items()}
        # A marker that has a confidence is judged like any word.
        units = Units("word", fold_case, strip_punctuation, has_markers(texts.values()))
        units = units.settled(references, texts)
        texts = {key: " ".join(map(units.key, words_of(text))) for key, text in texts.items()}
        self.error_rate = ErrorRate(references, texts, **asdict(units))
        pairs = (pair for _, some in self.error_rate.alignments() for pair in some)
        self.correct = np.array([said == word for said, word in pairs if word is not None], bool)
        self.confidences = np.array([word.confidence for key in references for word in words[key]])
        if len(self.confidences) != len(self.correct):
            raise InputError("each Word must hold one word, without spaces")
        if not np.all((self.confidences >= 0) & (self.confidences <= 1)):
            raise InputError("confidences must be numbers from 0 to 1")
        self.equal_error_rate = self.normalized_cross_entropy = math.nan
        if self.correct.any() and not self.correct.all():
            accepted, rejected = self.det_curve()
            self.equal_error_rate = float(np.interp(0, accepted - rejected, accepted))
            constant = np.full(len(self.correct), self.correct.mean())
            self.normalized_cross_entropy = 1 - self._loss(self.confidences) / self._loss(constant)

    def det_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The shares of wrong words accepted and of right ones rejected, as the threshold falls."""
        _, level = np.unique(-self.confidences, return_inverse=True)
        wrong = np.cumsum([0, *np.bincount(level, ~self.correct)])
        right = np.cumsum([0, *np.bincount(level, self.correct)])
        return wrong / max(wrong[-1], 1), 1 - right / max(right[-1], 1)

    def calibration_curve(self, bins: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """For each band of confidence that has words, its mean and the share that is right."""
        bins = checks.integer("bins", bins, 1, 10_000)
        band = np.minimum(self.confidences * bins, bins - 1).astype(int)
        used = (sizes := np.bincount(band)) > 0
        stated, actual = np.bincount(band, self.confidences), np.bincount(band, self.correct)
        return stated[used] / sizes[used], actual[used] / sizes[used]

    def _loss(self, confidences: np.ndarray) -> float:
        chances = np.where(self.correct, confidences, 1 - confidences)
        return float(-np.log(np.maximum(chances, _SUREST)).sum())


def plot_det(qualities: Mapping[str, ConfidenceQuality], path: Source) -> None:
    """Draw each one's trade-off between its two kinds of mistake, on normal-deviate axes."""
    from scipy.special import ndtri

    ticks, labels = ndtri(_DET_TICKS / 100), [f"{tick:g}" for tick in _DET_TICKS]
    with chart(path, "wrong words accepted (%)", "right words rejected (%)", 5.2, 5.0) as axes:
        for name, quality in qualities.items():
            curve = np.array(quality.det_curve())
            # A tie is a straight line between its ends, which these axes bend.
            steps = np.linspace(-1, 1, 2001)
            points = (np.interp(steps, curve[0] - curve[1], rates) for rates in curve)
            x, y = (ndtri(rates.clip(1e-4, 1 - 1e-4)) for rates in points)
            axes.plot(x, y, label=f"{name} (EER {quality.equal_error_rate:.3f})")
        axes.plot(ticks, ticks, ":", color="grey")
        axes.set_xticks(ticks, labels)
        axes.set_yticks(ticks, labels)
        axes.set(xlim=ticks[[0, -1]], ylim=ticks[[0, -1]])


def plot_calibration(qualities: Mapping[str, ConfidenceQuality], path: Source) -> None:
    """Draw how often words are right against their confidence. The diagonal is honest."""
    with chart(path, "confidence", "share of words that are right", 5.2, 5.0) as axes:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for name, quality in qualities.items():
            label = f"{name} (NCE {quality.normalized_cross_entropy:.3f})"
            axes.plot(*quality.calibration_curve(), "-o", label=label)
