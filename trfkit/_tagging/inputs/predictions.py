"""Scoring predictions that a file already holds."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.features import join_offsets
from trfkit._io.layout import Column, TableOptions
from trfkit._metrics.evaluation import Evaluation, Tally
from trfkit._metrics.spans import Scheme
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs import plans
from trfkit._tagging.inputs.cells import label_codes
from trfkit._tagging.inputs.files import FileInput
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.plans import Plan

_log = logging.getLogger("trfkit")


@dataclass(frozen=True)
class _Options(TableOptions):
    predicted: Column = None

    @property
    def columns(self) -> dict[str, int | str]:
        return super().columns | ({} if self.predicted is None else {"predicted": self.predicted})


class _Labels(NamedTuple):
    """A whole file's, since its labels decide the scheme."""

    codes: np.ndarray  # [columns, tokens]
    words: np.ndarray | None
    lines: np.ndarray
    starts: np.ndarray


def score(
    source: FileInput, predicted: Column | FileInput, strict: bool, scheme: str | None
) -> Evaluation:
    coder, words = LabelCoder(), Lexicon()
    if isinstance(predicted, FileInput):
        right, given = (
            _read(each, *_one_column(each), coder, words) for each in (source, predicted)
        )
        _check_aligned(source.name, right, predicted.name, given)
        [gold], [guesses] = right.codes, given.codes
    else:
        right = given = _read(source, *_two_columns(source, predicted), coder, None)
        gold, guesses = right.codes
    for token in np.flatnonzero((guesses < 0) & (gold >= 0))[:1]:
        name = predicted.name if isinstance(predicted, FileInput) else source.name
        raise at_line(name, given.lines[token], "this token has no predicted label; give it one")
    if gold.max() < 0:
        raise InputError(f"{source.name} has no labelled token to score; give the right labels")
    if not np.isin(guesses, gold).any():
        _log.warning(
            f"{source.name}: the right and the predicted labels have none in common; name their "
            "columns with --label and --predicted (label= and predicted= in Python)"
        )
    spans = Scheme.of([coder.labels[code] for code in np.unique(gold[gold >= 0])], scheme)
    spans = spans if spans.describes_spans else Scheme.of(coder.labels)
    tally = Tally(coder.labels, spans, strict=strict)
    tally.add(
        gold, guesses, right.starts, lambda token: f"{source.name}, line {right.lines[token]}"
    )
    coder.name_strays(spans)
    return tally.result()


def _one_column(source: FileInput) -> tuple[Plan, list[int]]:
    plan = source.plan(None) if source.is_conllu() else _column_plan(source, source.options)
    return plan, [plan.label or 0]


def _two_columns(source: FileInput, predicted: Column) -> tuple[Plan, list[int]]:
    if source.is_conllu():
        raise ParameterError(
            f"{source.name} is CoNLL-U, which has one field for a label; give the file of right "
            "labels too"
        )
    plan = _column_plan(source, _Options(**vars(source.options), predicted=predicted))
    assert plan.layout is not None
    if (width := plan.dialect.columns) < 2:
        problem = "one column; give a right and a predicted label on each line, or two files"
        raise at_line(source.name, plan.layout.first_line, problem)
    guess = plan.layout.column("predicted", width - 1) or 0
    gold = plans.named_label(plan.layout)
    gold = (guess - 1) % width if gold is None else gold
    if gold == guess:
        raise ParameterError("--label and --predicted must name different columns")
    return replace(plan, label=gold), [gold, guess]


def _column_plan(source: FileInput, options: TableOptions) -> Plan:
    if source.format == "crfsuite":
        raise ParameterError("predictions are read from columns or CoNLL-U; cut the labels out")
    plan = source.column_plan(options, None, True)
    assert plan.layout is not None
    plan.layout.check()
    return plan


def _read(
    source: FileInput, plan: Plan, columns: list[int], coder: LabelCoder, words: Lexicon | None
) -> _Labels:
    def parts() -> Iterator[tuple[np.ndarray, ...]]:
        for table in map(plan.parse, source.sequences(plan)):
            codes = np.stack([label_codes(table, plan, column, coder) for column in columns])
            numbers = (
                table.numbers(plan.inputs[0], words)
                if words is not None and plan.inputs
                else table.lines
            )
            yield codes, numbers, table.lines, table.starts

    has_words = words is not None and bool(plan.inputs)
    read = list(zip(*parts(), strict=True))
    if not read or not sum(map(len, read[2])):
        raise InputError(f"{source.name} has no tokens; give a token's labels on each line")
    codes, numbers, lines = (np.concatenate(part, -1) for part in read[:3])
    return _Labels(codes, numbers if has_words else None, lines, join_offsets(read[3]))


def _check_aligned(name: str, right: _Labels, other: str, given: _Labels) -> None:
    """Find the first token at which the words or the ends of sequences differ."""
    count = min(len(right.lines), len(given.lines))
    faults = np.setxor1d(right.starts, given.starts)
    if right.words is not None and given.words is not None:
        faults = np.append(faults, np.flatnonzero(right.words[:count] != given.words[:count]))
    if len(faults):
        lines = (each.lines[min(faults.min(), len(each.lines) - 1)] for each in (given, right))
        raise at_line(
            other,
            next(lines),
            f"this differs from {name}, line {next(lines)}; give both the same tokens and breaks",
        )
