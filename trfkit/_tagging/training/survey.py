"""Before training: saying how the columns were read."""

import logging
from typing import Any

from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.batch import ColumnSpec, Input
from trfkit._tagging.inputs.doubts import check_training_columns
from trfkit._tagging.inputs.files import FileInput
from trfkit._tagging.inputs.series import FileSeries

_log = logging.getLogger("trfkit")


def table_options(source: Input) -> Any:
    """The `label` and `header` that the user gave, if the source is a file of tokens."""
    source = source.first if isinstance(source, FileSeries) else source
    return source.options if isinstance(source, FileInput) else None


def survey_columns(source: Input, features: FeatureSet) -> None:
    """What the first tokens show."""
    source = source.first if isinstance(source, FileSeries) else source
    _log.info(f"{source.name}: {source.describe(features.spec)}")
    unread, level, templates = features.unread_columns(), logging.WARNING, features.templates
    if templates is None or not isinstance(features.spec, ColumnSpec) or features.segments:
        return
    if isinstance(source, FileInput):
        plan = source.plan_for(features.spec)
        if plan.layout is not None and 0 not in unread:
            check_training_columns(plan, plan.parse(source.head))
        unread = [column for at, column in enumerate(plan.inputs) if at in unread]
        # Corpora come with spare columns, and the manual says which ones a preset reads.
        level = logging.INFO if templates.is_built_in else level
    if unread:
        _log.log(
            level,
            f"{source.name}: {templates.name} never reads column{'s' * (len(unread) > 1)} "
            f"{', '.join(map(str, unread)):.40} (from 0); the preset default reads every column "
            "before the label, and a template of your own can read any",
        )
