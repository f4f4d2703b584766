"""The trans-dimensional random field language model."""

import copy
import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._estimator import State
from trfkit._io.text import Source
from trfkit._lm import sizes
from trfkit._lm.base import LanguageModel, ThroughBatches
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import ByWord
from trfkit._lm.text import Text, TextSource
from trfkit._lm.vocabulary import Vocabulary, WordList
from trfkit._native.sentences import WordScorer
from trfkit._trf import reshaping, settings, tilted
from trfkit._trf.field import Run, Seeds
from trfkit._trf.lengths import Normalizer
from trfkit._trf.reference import Reference, kneser_ney
from trfkit._trf.sentence_potentials import Function, SentenceFunction
from trfkit._trf.templates import FeatureLayout
from trfkit._trf.tilted import TiltedReference
from trfkit._trf.unnormalized.fitted import FittedField

Fitted = TiltedReference | FittedField

# More than a file's header takes for a new history, and for a compact table's arrays.
_HISTORY_BYTES, _TABLE_HEADER_BYTES = 1 << 10, 1 << 12
_MAX_EFFORT = 10_000_000  # Particles or steps.
_COST_SENTENCES = 1000  # Sampled to tell what compacting cost.

logger = logging.getLogger(__name__)


class TRFLanguageModel(LanguageModel):
    """A trans-dimensional random field: p(x) = q(x) · exp(min(λ·f(x) − ζ_l, cap)) / Z.

    q is a model of the next word, f are features of the whole sentence, and l is its length. A
    compact model, or one trained from zero, has no q: it is π_l · exp(λ·f(x)) / Z_l.

    Args:
        features: A preset (default, large or paper), or a file in the TRF papers' notation.
        sentence_features: A function from a list of sentences, each a list of words, to a number
            or a row of numbers for each. Training finds their weights. A file holds no code, so
            after `load` give it again with `set_params`.
        classes: A number of word classes, or a file of `word class` lines. By default the number
            follows from the size of the text.
        vocab_size: Keep this many of the commonest words, besides `<unk>`.
        vocab: The model's words, as a list or a file. Any others become `<unk>`.
        characters: Model characters instead of words.
        tokenizer: "words", "pieces:N", a SentencePiece file, or "hf:NAME". The model keeps it.
        as_is: Score words as they are written, and an unknown one as `<unk>` alone, like KenLM.
        init: "local" fits the reference model q first. "zero" trains an unnormalised field by joint
            stochastic approximation (SA) alone, from λ = 0.
        moves: From zero, "published" leaves out splices and runs the papers' recipe.
        max_iterations: Of joint SA: by default 1,000, or 10,000 from zero (20,000 as published).
        unchecked: Keep, and score with, a field that failed its check for hidden mass.
        memory_limit: In GB. The text waits in temporary files, and cut-offs rise until training
            fits. By default, most of the machine's.

    Attributes:
        log_z_: ln Z for each length that was normalised, from 0. With q, all are the same.
        standard_error_: Of each of those.
        normalizer_: The method behind them: exact, smc or ais.
        history_: A record for each step of training.
        check_: The `outcome` of the check for hidden mass. With q, probabilities sum to 1 within
            its `bound`.
    """

    _kind = "trf"
    _fitted: Fitted

    def __init__(
        self,
        features: Source = "default",
        *,
        sentence_features: SentenceFunction | None = None,
        classes: int | Source | None = None,
        vocab_size: int | None = None,
        vocab: WordList | None = None,
        characters: bool = False,
        tokenizer: Source | None = None,
        as_is: bool = False,
        init: str = "local",
        moves: str = "all",
        max_iterations: int | None = None,
        unchecked: bool = False,
        memory_limit: float | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.features = features
        self.sentence_features = sentence_features
        self.classes = classes
        self.vocab_size = vocab_size
        self.vocab = vocab
        self.characters = characters
        self.tokenizer = tokenizer
        self.as_is = as_is
        self.init = init
        self.moves = moves
        self.max_iterations = max_iterations
        self.unchecked = unchecked
        self.memory_limit = memory_limit
        self.seed = seed
        self.threads = threads

    def fit(
        self,
        text: Text,
        valid: Text | None = None,
        *,
        checkpoint: Source | None = None,
        callback: Callback | None = None,
        **reading: Any,
    ) -> "TRFLanguageModel":
        """Train on sentences, or on the `pathlib.Path`s of files or folders.

        A few weights are fitted to `valid`, or else to some held-out lines of the text. Training
        saves its state to `checkpoint` about once a minute, and resumes from that file.

        `valid` should be like the text that the model will score. If 90% of its distinct sentences
        are in the training text, lines are held out as if it had not been given. Held-out lines are
        learnt in the end, unless the text is large.
        """
        from trfkit._trf.training import job, pipeline

        texts = TextSource.of(text, **reading), _source(valid, reading)
        vocabulary, work = job.to_fit(self, *texts, checkpoint, callback)
        self._adopt(pipeline.train(work))
        self._vocabulary = vocabulary
        return self

    def adapt(
        self,
        text: Text,
        valid: Text | None = None,
        *,
        checkpoint: Source | None = None,
        callback: Callback | None = None,
        **reading: Any,
    ) -> "TRFLanguageModel":
        """Go on training on new text, whose features are added. The vocabulary stays as it is."""
        from trfkit._trf.training import job, pipeline

        texts = TextSource.of(text, **reading), _source(valid, reading)
        work = job.to_adapt(
            self, self._run(self.seed), self._vocabulary, *texts, checkpoint, callback
        )
        self._adopt(pipeline.train(work))
        return self

    def prune(self, size: float, *, callback: Callback | None = None) -> "TRFLanguageModel":
        """Drop the least useful features, and normalise again.

        `size` is the most that the saved model may take: a fraction up to 1, or a number of bytes.
        """
        from trfkit._trf.unnormalized.check import check_and_repair
        from trfkit._trf.unnormalized.self_normalization import self_normalize

        run, wanted = self._run(self.seed).child("prune"), sizes.wanted_bytes(size, self._state())
        if wanted >= sizes.saved_bytes(self._state()):
            return self
        fitted = self._fitted.lightened()
        if (spare := int(self._bytes_with(fitted) - wanted)) > 0:
            field = reshaping.pruned(run.field, spare + _HISTORY_BYTES, "proposal" in fitted.arrays)
            run, record = replace(run, field=field), {"history": fitted.record["history"]}
            if isinstance(fitted, TiltedReference):
                parts = field.as_softmax(), kneser_ney(field.tree), fitted.arrays["mixing"]
                fitted = TiltedReference.of(run, Reference(*parts), record, callback)
            else:
                if field.proposal is not None:
                    self_normalize(run, None, callback)
                normalizer, outcome = check_and_repair(run, None, callback)
                if fitted.record["check"]["outcome"] == "failed":  # It had the text to search.
                    outcome["outcome"] = "failed"
                record |= {"check": outcome, "sa_log_z": None}
                fitted = FittedField.of(run, normalizer, record)
        self._adopt(fitted.lightened())
        return self

    def compact(
        self,
        size: float | None = None,
        *,
        valid: Text | None = None,
        callback: Callback | None = None,
        **reading: Any,
    ) -> "TRFLanguageModel":
        """Become an unnormalised field of rounded and hashed weights: small, and fast to score.

        `size` is as for `prune`. `trfkit.describe` then gives the rise in perplexity, on `valid`
        or else on the full model's own samples.

        The result can only score. It leaves out Kneser-Ney, so it loses more on text that repeats
        itself, and skips that reach over 4 places back. A line of any length is scored whole, and
        ln Z is extrapolated for very long ones. The normaliser and the check are of the field as
        the file scores it, rounding and chance matches included. If the check fails, compacting is
        refused.
        """
        from trfkit._trf.training import job
        from trfkit._trf.unnormalized import compacting

        run, full, room = self._run(self.seed).child("compact"), self._fitted, None
        text, measured_on = None, "foretold from the counts"
        if valid is not None:
            text, _ = job.held_text(self._vocabulary, TextSource.of(valid, **reading), self.as_is)
            measured_on = "the validation text"
        if size is not None:
            rest = self._bytes_with(compacting.empty_table(full))
            room = sizes.wanted_bytes(size, self._state()) - rest - _TABLE_HEADER_BYTES
        small = compacting.compacted(full, run, room, callback)
        if text is None and isinstance(full, TiltedReference):
            count = min(_COST_SENTENCES, math.ceil(50 * _COST_SENTENCES / full.lengths.mean))
            text, measured_on = full.sample(count, run.seeds, run.threads), "the model's samples"
        if text is not None:
            loss = (full.log_probabilities(text) - small.log_probabilities(text)).sum()
            small.record["perplexity_cost"] = math.expm1(min(loss / text.tokens, 700))
        small.record["perplexity_cost_on"] = measured_on
        self._adopt(small, "keep the full model, which is exact, or ask for a larger `size=`")
        return self

    def normalize(
        self,
        method: str = "smc",
        *,
        particles: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        callback: Callback | None = None,
    ) -> "TRFLanguageModel":
        """Estimate ln Z again, as `estimate_log_z` does, and score by the result.

        An estimate that fails the check, or whose bound is loose, is refused.
        """
        from trfkit._trf.unnormalized.check import check

        normalizer, bound = self._estimate(method, None, particles, steps, seed, callback)
        fitted, remedy = self._fitted, "the model is unchanged; give more `particles=`"
        if isinstance(fitted, TiltedReference):
            if bound > max(settings.MAX_BOUND, fitted.record["check"]["bound"]):
                raise InputError(f"this estimate of Z may be {bound:.0%} out, so {remedy}")
            self._fitted = fitted.normalized(normalizer, bound)
            return self
        outcome = {"outcome": "passed", "heavy_sentences": 0, "perplexity_shift": 0.0}
        if method != "exact":  # Nothing hides from the exact sum.
            finding = check(self._run(seed).child("check"), None, callback, normalizer)
            if not finding.passed:
                raise InputError(f"this estimate fails the check for hidden mass, so {remedy}")
            outcome = {"perplexity_shift": finding.shift}
        record = fitted.record | {"check": fitted.record["check"] | outcome}
        self._fitted = replace(fitted, normalizer=normalizer, record=record)
        return self

    def estimate_log_z(
        self,
        method: str = "smc",
        *,
        lengths: Iterable[int] | None = None,
        particles: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        callback: Callback | None = None,
    ) -> tuple[dict[int, float], dict[int, float]]:
        """Estimate ln Z and its standard error for these lengths, or all. The model is not changed.

        Sampling estimates Z without bias, so ln Z errs low, and a standard error cannot show weight
        that no sample met.

        Args:
            method: "exact" sums over all histories, and is refused past 2²⁷ pairs of a history and
                a word, or with sentence potentials. "smc" is sequential Monte Carlo. "ais" is
                annealed importance sampling, which is slow, so give it few `lengths`. For the
                default model, both of those take independent draws from the reference model.
            particles: The number of particles, or of annealing runs.
            steps: The number of temperatures in annealing.
        """
        wanted = self._wanted(lengths)
        normalizer, _ = self._estimate(method, wanted, particles, steps, seed, callback)
        columns = normalizer.log_z, normalizer.standard_error
        log_z, errors = ({size: float(column[size]) for size in wanted} for column in columns)
        return log_z, errors

    @property
    def log_z_(self) -> np.ndarray:
        """ln Z for each length that was normalised, from 0."""
        self._require_fitted()
        return self._fitted.normalizer.log_z.copy()

    @property
    def standard_error_(self) -> np.ndarray:
        """The standard error of each value of `log_z_`."""
        self._require_fitted()
        return self._fitted.normalizer.standard_error.copy()

    @property
    def normalizer_(self) -> str:
        """The method behind `log_z_`: exact, smc or ais."""
        self._require_fitted()
        return self._fitted.normalizer.method

    @property
    def history_(self) -> list[dict[str, Any]]:
        """A record for each step of training."""
        self._require_fitted()
        return [dict(entry) for entry in self._fitted.record["history"]]

    @property
    def check_(self) -> dict[str, Any]:
        """The `outcome` of the check for hidden mass, and for the default model its `bound`."""
        self._require_fitted()
        return dict(self._fitted.record["check"])

    def _adopt(self, fitted: Fitted, remedy: str = "train with `init='local'`") -> None:
        """Take a new field, unless it failed its check."""
        if (found := fitted.record["check"])["outcome"] == "failed" and not self.unchecked:
            raise InputError(
                "the field failed its check for hidden mass, so its scores would be no "
                f"probabilities: a search found {found['heavy_sentences']} heavy sentences, and "
                f"more particles moved perplexity by {found['perplexity_shift']:+.1%}; {remedy}, "
                "or keep it with `unchecked=True`"
            )
        self._fitted = fitted

    def _run(self, seed: int) -> Run:
        fitted = self._with_function()
        seeds, threads = Seeds((checks.seed(seed),)), parallel.thread_count(self.threads)
        return Run(fitted.field, fitted.lengths, seeds, threads)

    def _wanted(self, lengths: Iterable[int] | None) -> list[int]:
        longest = len(self.log_z_) - 1
        given = range(longest + 1) if lengths is None else lengths
        return sorted({checks.integer("a length", size, 0, longest) for size in given})

    def _estimate(
        self,
        method: str,
        lengths: list[int] | None,
        particles: int | None,
        steps: int | None,
        seed: int,
        callback: Callback | None,
    ) -> tuple[Normalizer, float]:
        """An estimate, and the bound on its error, if it has one."""
        from trfkit._trf.unnormalized import normalizers

        checks.choice("method", method, ("exact", "smc", "ais"))
        if particles is not None:
            checks.integer("particles", particles, 2, _MAX_EFFORT)
        if steps is not None and checks.integer("steps", steps, 1, _MAX_EFFORT) and method != "ais":
            raise ParameterError("`steps=` applies only to `method='ais'`")
        run, fitted = self._run(seed), self._fitted
        if isinstance(fitted, FittedField):
            effort = lengths or self._wanted(None), particles, steps, callback
            normalizer = normalizers.by_method(run, method, *effort)
            normalizers.warn_if_zeta_disagrees(run, fitted.record["sa_log_z"], normalizer)
            return normalizer, math.inf
        if method == "ais" and particles:  # From q, one temperature is enough for all the draws.
            particles = min(particles * (steps or settings.AIS_STEPS), _MAX_EFFORT)
        return tilted.estimate_z(run, fitted.reference, method, particles, callback)

    def _scoring(self) -> Fitted:
        """The fitted model, if its scores can be trusted or the user takes them unchecked."""
        fitted = self._with_function()
        if fitted.record["check"]["outcome"] == "failed" and not self.unchecked:
            raise InputError(
                "this TRF failed its check for hidden mass, so its scores are no probabilities; "
                "train it again, or score with it all the same by `unchecked=True`"
            )
        return fitted

    def _with_function(self) -> Fitted:
        """The fitted model, with any function of the user's in place."""
        self._require_fitted()
        for potential in self._fitted.potentials:
            if isinstance(potential, Function):
                potential.use(self.sentence_features, self._vocabulary.words)
        return self._fitted

    def _bytes_with(self, fitted: Fitted) -> int:
        """The size of the file, if it held this."""
        return sizes.saved_bytes(self._state_with(fitted))

    def _block_bytes(self) -> int | None:
        """A compact table is read from end to end for each block, so its blocks are long."""
        return 1 << 19 if self._fitted.is_compact else None

    def _word_scorer(self, short_states: bool = False) -> WordScorer:
        return self._scoring().scorer(self._vocabulary, ThroughBatches(self))

    def _stepper(self) -> tuple[WordScorer, bool, float]:
        return self._word_scorer(), False, self._scoring().score_per_word()

    def _next_log_probabilities(self, prefixes: Corpus) -> np.ndarray:
        return self._scoring().next_log_probabilities(prefixes)

    def _with_reference(self) -> "TRFLanguageModel":
        """The model, or for an earlier release's field a copy that can be mixed word by word."""
        fitted = self._scoring()
        if "proposal" not in fitted.arrays:
            return self
        twin = copy.copy(self)
        twin._fitted = tilted.from_softmax(self._run(self.seed), fitted.record["history"])
        return twin

    def _by_word(self) -> ByWord | None:
        if not isinstance(fitted := self._fitted, TiltedReference):
            return None

        # Each call checks the user's function, which a mixture that is being opened lacks.
        def tilt(corpus: Corpus) -> np.ndarray:
            return fitted.tilt.scores(self._scoring().potentials, corpus)

        terms = (tilt, fitted.tilt.cap) if fitted.has_sentence_terms else (None, 0.0)
        return ByWord(fitted.word_scores, fitted.next_words, fitted.layout.templates.reach, *terms)

    def _word_scores(self, corpus: Corpus) -> np.ndarray:
        return self._scoring().contributions(corpus)

    def _sentence_scores(self, corpus: Corpus) -> np.ndarray:
        return self._scoring().log_probabilities(corpus)

    def _unnormalized_scores(self, corpus: Corpus) -> np.ndarray:
        return self._scoring().log_weights(corpus)

    def _sample(self, count: int, seed: int) -> Corpus:
        return self._scoring().sample(count, Seeds((seed,)), parallel.thread_count(self.threads))

    def _evaluation_facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"normalizer": self.normalizer_}
        if self.check_["outcome"] == "failed":
            facts["note"] = "this model failed its check for hidden mass, so its scores flatter it"
        return facts

    def _describe(self) -> dict[str, Any]:
        fitted, record = self._fitted, self._fitted.record
        facts = {"vocabulary": len(self._vocabulary), "classes": fitted.layout.classes - 1}
        facts["features"] = (
            record["features"] if fitted.is_compact else len(fitted.arrays["weights"])
        )
        is_field = isinstance(fitted, FittedField)
        figures = {key: record[key] for key in record if "perplexity" in key}
        return facts | {
            **({"compact": True} if fitted.is_compact else {}),
            "templates": list(fitted.layout.templates.lines),
            "normalizer": fitted.normalizer.method,
            "particles": fitted.normalizer.particles,
            **({"longest_normalized": fitted.lengths.longest} if is_field else {}),
            "hidden_mass_check": record["check"],
            **figures,
        }

    def _saved_params(self) -> dict[str, Any]:
        """The arguments, less `unchecked`, which whoever opens the file must give again."""
        return super()._saved_params() | {"sentence_features": None, "unchecked": False}

    def _state(self) -> State:
        return self._state_with(self._fitted)

    def _state_with(self, fitted: Fitted) -> State:
        (meta, arrays), (more_meta, more_arrays) = self._vocabulary.state(), fitted.state()
        return meta | more_meta, arrays | more_arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        vocabulary = Vocabulary.restore(meta, arrays)
        layout = FeatureLayout.restore(meta["templates"], len(vocabulary), arrays)
        kind = TiltedReference if "mixing" in arrays else FittedField
        self._fitted = kind.restore(layout, meta, arrays)
        self._vocabulary = vocabulary


def _source(text: Text | None, reading: dict[str, Any]) -> TextSource | None:
    return None if text is None else TextSource.of(text, **reading)
