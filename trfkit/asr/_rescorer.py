"""Choosing among hypotheses by a weighted sum of the decoder's scores and language models'."""

import copy
import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from trfkit import _migrations
from trfkit._core import checks
from trfkit._core.errors import InputError, NotFittedError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._io.output import replacing_compressed
from trfkit._io.records import read_records
from trfkit._io.text import Source, name_of, read_blocks
from trfkit.asr._error_rates import MIN_UTTERANCES, ErrorRate, Units, hypothesis_errors, oracle
from trfkit.asr._hotwords import HOTWORDS, HotWords, Phrases
from trfkit.asr._lattice import Lattice, Search, checked_lattices, lists_of
from trfkit.asr._lists import (
    MAX_HYPOTHESES,
    MAX_SCORE,
    TOTAL,
    NBestLists,
    best_rows,
)
from trfkit.asr._scorers import Models, WordMap, named_models, scorers, unknown_column
from trfkit.asr._transcripts import check_references
from trfkit.asr._weights import MIXTURE, OWN_TERMS, WeightedSum, reveals_errors, term, tune

Decoded = NBestLists | Sequence[Lattice]

_FILE_FORMAT = {"format": "trfkit-weights", "format_version": 1}
_SAVED_OPTIONS = ("combine", "lm_columns", "fold_case", "strip_punctuation", "word_maps", "unit")
_HOPELESS_RATE = 0.9
_MAX_ROUNDS = 9  # Of searching lattices and tuning.
_SETTLED = 0.01
_CLEARLY = 0.03  # Later weights were tuned on more paths, so earlier ones must do this much better.

logger = logging.getLogger(__name__)


class Rescorer(WeightedSum):
    """Gives each hypothesis a weighted sum of its score columns, LM scores and length.

    In place of `lists`, every method takes lattices, and searches them for its hypotheses.

    Args:
        models: A list or a dict of language models or their paths. Anything with a method
            `score_batch(sentences)` that gives natural-log probabilities will do.
        combine: log-linear gives each model a weight. linear mixes the models' probabilities of a
            sentence, in tuned shares, and gives the mixture one weight.
        lm_columns: Score columns that are language models' log probabilities, to treat as models.
        fold_case: Put text into each model's case, and ignore case when counting errors.
        word_maps: For a model's name, words to replace before it scores them.
        unit: What errors are counted in, as for `ErrorRate`.
        strip_punctuation: Ignore punctuation when counting errors.
        hotwords: Phrases to favour: a list for all utterances, a dict of lists by utterance (None
            for all), or a file. `set_hotwords` changes them, and keeps the weights.
        weights: Weights by name, to use without `fit`. Others keep rough defaults.
        beam: How far below the best, in nats of the language models, a lattice is searched.
            With `math.inf`, the search is exact for n-gram models.
        nbest: How many of a lattice's best paths are then scored whole.

    Attributes:
        weights_: The tuned weights, scaled so that the first score column's is 1.
        mixture_: Each model's share, if `combine` is linear.
    """

    def __init__(
        self,
        models: Models = (),
        *,
        combine: str = "log-linear",
        lm_columns: Sequence[str] = (),
        fold_case: bool | None = None,
        strip_punctuation: bool | None = None,
        word_maps: Mapping[str, WordMap] | None = None,
        unit: str | None = None,
        hotwords: Phrases | None = None,
        weights: Mapping[str, float] | None = None,
        beam: float = 17.0,
        nbest: int = 100,
    ) -> None:
        self.models = named_models(models)
        self.combine = checks.choice("combine", combine, ("log-linear", "linear"))
        self.lm_columns = list(lm_columns)
        self.unit = Units(unit).unit
        self.fold_case, self.strip_punctuation = fold_case, strip_punctuation
        self.word_maps = word_maps
        self.weights = _checked_weights(weights or {})
        self.beam = beam if beam == math.inf else checks.number("beam", beam)
        self.nbest = checks.integer("nbest", nbest, 1, MAX_HYPOTHESES // (_MAX_ROUNDS + 1))
        self._scorers = scorers(self.models, self.fold_case, word_maps)
        self.set_hotwords(hotwords)
        if self.combine == "linear" and not self._lms():
            raise ParameterError("a linear combination needs language models; give some")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_migrations.upgraded_rescorer(state))

    def set_hotwords(self, hotwords: Phrases | None) -> "Rescorer":
        """Favour these phrases from now on, in place of any others."""
        self._hotwords = None if hotwords is None else HotWords(hotwords)
        self._mark = object()  # On lists that have this rescorer's columns.
        return self

    def fit(
        self,
        lists: Decoded,
        references: Mapping[str, str] | None = None,
        *,
        callback: Callback | None = None,
    ) -> "Rescorer":
        """Tune every weight to make the fewest errors on these lists.

        The tuner minimises the expected number of errors, which fits chance less than the count
        does. On lattices it searches and tunes in turn, for nine rounds at most. References against
        which even the oracle has 90% errors are refused.

        A column of doubtful meaning, such as a duration, is tuned unless it follows the errors or
        marks a best hypothesis of every list. One that counts rows, or has a name such as `id` or
        `wer`, is left out.
        """
        for name in "weights_", "mixture_":
            vars(self).pop(name, None)
        first_pass = lists if isinstance(lists, NBestLists) else lists_of(lists)
        tuner: Any = self._tune if first_pass is lists else self._tune_on_lattices
        tuner(lists, *self._review(first_pass, references), callback)
        return self

    def add_scores(self, lists: Decoded, *, callback: Callback | None = None) -> NBestLists:
        """The lists with the models' columns. No method scores the result again."""
        if not isinstance(lists, NBestLists):
            lists = lists_of(lists, self._best_paths(lists, callback))
        if lists._scored_by is self._mark:
            return lists
        for name in self.models:
            if name in lists.scores or name in OWN_TERMS:
                raise ParameterError(
                    f"{name} names both a model and a score column; leave the model out, or "
                    "give it another name"
                )
        # A model that suited the tuning lists may yet lack the few words of one utterance.
        check = len(lists) >= MIN_UTTERANCES or not hasattr(self, "weights_")
        for scorer in self._scorers:
            lists = lists.with_scores(scorer.columns(lists.texts, callback, check))
        hot = {HOTWORDS: self._hotwords.counts(lists)} if self._hotwords else {}
        lists = lists.with_scores(hot)
        lists._scored_by = self._mark
        return lists

    def rescore(self, lists: Decoded, *, callback: Callback | None = None) -> NBestLists:
        """The lists with the models' columns and the weighted sum, `total`.

        A `total` that they had becomes `previous_total`.
        """
        scored = self.add_scores(lists, callback=callback)
        kept = {f"previous_{TOTAL}": scored.scores[TOTAL]} if TOTAL in scored.scores else {}
        result = scored.with_scores({**kept, TOTAL: self._totals(scored)})
        result._scored_by = None
        return result

    def predict(self, lists: Decoded, *, callback: Callback | None = None) -> dict[str, str]:
        """Each utterance's best hypothesis."""
        scored = self.add_scores(lists, callback=callback)
        return scored.best(self._totals(scored))

    def rescore_lattices(self, lattices: Sequence[Lattice]) -> list[Lattice]:
        """Lattices whose links have the new scores, as far as those belong to single words.

        The search splits each node by the states of the language models, and keeps the 64 best
        unless `beam` is infinite. It uses the word scores of n-gram models and TRFs, and hot words.
        For any other model the lattice's `lm` stands in. Terms on whole sentences are left out, so
        with a TRF or a neural model the best path may differ from `predict`.
        """
        search = self._search(lattices)
        for name in self.models.keys() - search.steppers.keys():
            logger.warning(f"{name} scores only whole sentences, so the lattices lack its scores")
        return list(map(search.rescored, lattices))

    def weights_for(self, lists: Decoded) -> dict[str, float]:
        """The weights in force, tuned or not. One that differs between lattices is NaN.

        Untuned, a column of log probabilities weighs 1 (`total` alone, if there is one), and the
        models share 0.3. Any other column needs a weight. `NAME:unknown` counts the words that a
        model lacks, and weighs 0, or −10 times the model's weight if the model does not spell them.
        `hotwords` weighs 4, or 6 times the models' weights if that is more.
        """
        weights = self._terms(self.add_scores(lists))[0]
        return {key: math.nan if np.ptp(x) else float(np.max(x)) for key, x in weights.items()}

    def evaluate(
        self, lists: Decoded, references: Mapping[str, str] | None = None
    ) -> dict[str, ErrorRate]:
        """The errors of the "first pass", of the "rescored" lists, and of the "oracle"."""
        scored = self.add_scores(lists)
        references, units = self._counting(scored, references)
        if any(lattice._lacks_first_pass for lattice in scored._lattices):
            raise InputError(
                "Sphinx's lattices lack the scores by which it chose, so their likeliest path is "
                "not the first pass; give the decoder's own output with `first_pass=`"
            )
        outputs = {x.utterance: x._output for x in scored._lattices if x._output is not None}
        searched = (units.unit == "word" and scored._lattices) or scored
        how = {key: x for key, x in asdict(units).items() if key != "keep_markers"}
        choices = {
            "first pass": scored.first_pass() | outputs,
            "rescored": self.predict(scored),
            "oracle": oracle(searched, references, **how),
        }
        return {name: ErrorRate(references, chosen, **how) for name, chosen in choices.items()}

    def error_curve(
        self, lists: Decoded, references: Mapping[str, str] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Language-model weights from 0 to three times the present one, and their error rates.

        Several models move together, and the weight is their sum. Other weights stay as they are.
        """
        scored = self.add_scores(lists)
        references, units = self._counting(scored, references)
        if not self._lms():
            raise ParameterError("there is no LM weight to vary; give a model or `lm_columns=`")
        weights, terms = self._terms(scored)
        moving = {MIXTURE, *self._lms(), *map(unknown_column, self.models)} & terms.keys()
        lm_part = sum(weights[name] * terms[name] for name in moving)
        rest = self._totals(scored) - lm_part
        errors = hypothesis_errors(scored, references, units)
        length = ErrorRate(references, scored.first_pass(), **asdict(units)).length
        factors = np.linspace(0, 3, 61)
        counts = [errors[best_rows(rest + f * lm_part, scored.offsets)].sum() for f in factors]
        lm_weight = sum(np.mean(weights.get(name, 0.0)) for name in (MIXTURE, *self._lms()))
        return factors * lm_weight, np.array(counts) / max(length, 1)

    def save(self, path: Source) -> None:
        """Write the tuned weights and the options as JSON. The models stay in their own files."""
        with replacing_compressed(path) as file:
            file.write(json.dumps(self._settings(), ensure_ascii=False, indent=2).encode() + b"\n")

    @classmethod
    def load(cls, path: Source, models: Models = (), **options: Any) -> "Rescorer":
        """What `save` wrote, with the same models under the same names, and any other arguments."""
        name, opened = name_of(path), named_models(models)
        settings = next((record.value for record in read_records(read_blocks(path), name)), None)
        if not isinstance(settings, dict) or settings.get("format") != _FILE_FORMAT["format"]:
            raise InputError(f"{name} holds no weights; give a file that a rescorer saved")
        if settings.get("format_version") != _FILE_FORMAT["format_version"]:
            raise InputError(f"{name} is in a newer format than this release's; upgrade trfkit")
        try:
            return cls._from_settings(settings, opened, **options)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"cannot use the weights in {name}: {error}") from None

    def _settings(self) -> dict[str, Any]:
        if not hasattr(self, "weights_"):
            raise NotFittedError("this Rescorer is not fitted yet; call fit, or load saved weights")
        options = {name: getattr(self, name) for name in _SAVED_OPTIONS}
        options["as_is"] = [name for name, x in self.models.items() if getattr(x, "as_is", False)]
        tuned = {"weights": self.weights_, "mixture": self.mixture_}
        return {**_FILE_FORMAT, "models": list(self.models), **tuned, **options}

    @classmethod
    def _from_settings(
        cls, settings: Mapping[str, Any], models: dict[str, Any], **options: Any
    ) -> "Rescorer":
        settings = _migrations.upgraded_weights(settings)
        if sorted(settings["models"]) != sorted(models):
            raise InputError(
                f"they are for the models {settings['models']}, not {list(models)}; give the "
                "same ones, under the same names"
            )
        for name in settings["as_is"]:  # The weights hold for the scores that they were tuned on.
            if not getattr(models[name], "as_is", True):
                models = models | {name: copy.copy(models[name]).set_params(as_is=True)}
        rescorer = cls(models, **{name: settings[name] for name in _SAVED_OPTIONS} | options)
        rescorer.weights_ = _checked_weights(settings["weights"])
        rescorer.mixture_ = {
            name: checks.number(f"the share of {name}", settings["mixture"][name], 0, 1)
            for name in (rescorer._lms() if rescorer.combine == "linear" else [])
        }
        return rescorer

    def _counting(
        self, lists: NBestLists, references: Mapping[str, str] | None
    ) -> tuple[Mapping[str, str], Units]:
        """The references, given or the lists' own, and the units in which to count errors."""
        if (references := lists.references if references is None else references) is None:
            raise ParameterError(f"{lists._origin}: there are no references; give them too")
        check_references(references, lists.utterances)
        units = Units(self.unit, self.fold_case, self.strip_punctuation)
        return references, units.settled(references, lists.first_pass())

    def _review(
        self, lists: NBestLists, references: Mapping[str, str] | None
    ) -> tuple[Mapping[str, str], Units]:
        """As `_counting`, after saying what was read, and refusing what no weights could mend."""
        references, units = self._counting(lists, references)
        first = ErrorRate(references, lists.first_pass(), **asdict(units))
        logger.info(
            f"{lists._origin}: {len(lists):,} lists, {len(lists.texts):,} hypotheses, the scores "
            f"{', '.join(lists.scores) or 'none':.200}; {first.rate:.2%} errors at first"
        )
        if len(lists) >= MIN_UTTERANCES and first.rate >= _HOPELESS_RATE:
            best = oracle(lists._lattices or lists, references, fold_case=bool(units.fold_case))
            if ErrorRate(references, best, **asdict(units)).rate >= _HOPELESS_RATE:
                raise InputError(
                    f"the first pass has {first.rate:.0%} errors, and no other is much better; "
                    "give the references of this speech, and check `id=`, `word=` and `label=`"
                )
        return references, units

    def _tune(
        self,
        lists: NBestLists,
        references: Mapping[str, str],
        units: Units,
        callback: Callback | None,
    ) -> None:
        errors = hypothesis_errors(lists, references, units)
        scored = self.add_scores(lists, callback=callback)
        names, mixed = self._names(scored.scores), list(self._shares())
        features = {name: term(scored, name) for name in names if name != MIXTURE}
        copies = {name for name, x in lists.scores.items() if np.array_equal(-x, errors)}
        for name in (copies | lists._doubts.keys()) & features.keys() - set(self.lm_columns):
            if "cost" not in name.lower() and reveals_errors(features[name], errors, lists.offsets):
                logger.warning(f"{name} follows the errors, so it is taken for no score")
                features[name] = 0 * errors
        parts = np.array([scored.scores[name] for name in mixed])
        found, shares = tune(np.array(list(features.values())), errors, lists.offsets, parts)
        report(callback, "tuning", 1, 1)
        if found.any():
            found /= abs(found[np.flatnonzero(found)[0]])
            self.weights_ = dict(zip(names, found.tolist(), strict=True))
            if not self.weights_.get(HOTWORDS, 1):  # None was heard, so the default will serve.
                del self.weights_[HOTWORDS]
        else:
            logger.warning("no weight changes the errors on the tuning lists, so none was tuned")
            own = dict.fromkeys(lists._doubts, 0.0) | dict(lists._own_weights)
            self.weights_ = {key: float(np.mean(x)) for key, x in self._untuned(names, own).items()}
        self.mixture_ = dict(zip(mixed, shares.tolist(), strict=True))

    def _tune_on_lattices(
        self,
        lattices: Sequence[Lattice],
        references: Mapping[str, str],
        units: Units,
        callback: Callback | None,
    ) -> None:
        """Search and tune in turn, until a search has about as many errors as the tuner foresaw.

        New weights find paths whose errors the tuner had not seen, so it gets those of every round.
        """

        def errors_of(scored: NBestLists) -> float:
            best = NBestLists({key: [text] for key, text in self.predict(scored).items()})
            return float(hypothesis_errors(best, references, units).sum())

        paths: list[list[np.ndarray]] = [[] for _ in lattices]
        tried, foreseen = [], math.inf
        for done in range(_MAX_ROUNDS + 1):
            found = self._best_paths(lattices, callback)
            errors = errors_of(scored := self.add_scores(lists_of(lattices, found)))
            if not any(map(math.isnan, (weights := self.weights_for(scored)).values())):
                tried.append((errors, weights, self._shares()))
            if done == _MAX_ROUNDS or abs(errors - foreseen) <= _SETTLED * errors:
                break
            paths = [own + more for own, more in zip(paths, found, strict=True)]
            pooled = self.add_scores(lists_of(lattices, paths))
            self._tune(pooled, references, units, callback)
            foreseen = errors_of(pooled)
        enough = (1 + _CLEARLY) * min(errors for errors, *_ in tried)
        self.weights_, self.mixture_ = [each[1:] for each in tried if each[0] <= enough][-1]

    def _search(self, lattices: Sequence[Lattice]) -> Search:
        """A search under the weights in force, with a mixture as the product of its parts."""
        columns = {name: 0.0 for x in checked_lattices(lattices) for name in x._links.columns}

        def weights(lattice: Lattice) -> dict[str, float]:
            found = self._weights(columns, columns | lattice._own_weights)
            return found | {name: x * found[MIXTURE] for name, x in self._shares().items()}

        return Search(self._scorers, self._hotwords, weights, self.beam)

    def _best_paths(
        self, lattices: Sequence[Lattice], callback: Callback | None
    ) -> list[list[np.ndarray]]:
        search, paths = self._search(lattices), []
        for lattice in lattices:
            paths.append(search.best_paths(lattice, self.nbest))
            report(callback, "searching lattices", len(paths), len(lattices))
        return paths


def _checked_weights(weights: Mapping[str, float]) -> dict[str, float]:
    return {
        name: checks.number(f"the weight of {name}", value, -MAX_SCORE, MAX_SCORE)
        for name, value in weights.items()
    }
