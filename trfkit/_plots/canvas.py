"""A figure that is drawn without a screen and written whole."""

import contextlib
import importlib.util
import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trfkit._core import checks
from trfkit._core.errors import TrfkitError
from trfkit._io.output import check_writable, replacing
from trfkit._io.text import Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MISSING_GLYPH = re.compile(r"Glyph (\d+) .*missing from")
_UNSUPPORTED_SCRIPT = re.compile(r"Matplotlib currently does not support")

logger = logging.getLogger(__name__)


def check_picture(path: Source) -> str:
    """Refuse a picture that cannot be drawn or written, and otherwise return its file format."""
    if importlib.util.find_spec("matplotlib") is None:
        raise TrfkitError("pictures need matplotlib; install trfkit with its `plots` extra")
    check_writable(path)
    suffix = checks.choice(
        "a picture's suffix", Path(path).suffix.lower(), (".png", ".svg", ".pdf")
    )
    return suffix[1:]


@contextlib.contextmanager
def picture(path: Source, width: float = 6.4, height: float = 4.4) -> Iterator["Figure"]:
    """A figure of that many inches, saved on leaving. A `$` in users' text stays a `$`."""
    file_format = check_picture(path)
    import matplotlib
    from matplotlib.figure import Figure

    settings: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with matplotlib.rc_context(settings), _one_warning_for_the_font(path, file_format):
        figure = Figure((width, height), layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format=file_format, dpi=110)


def caption(text: object, limit: int = 30) -> str:
    """A user's text cut to `limit` characters, with control characters spelt out."""
    shown = _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text)[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


@contextlib.contextmanager
def _one_warning_for_the_font(path: Source, file_format: str) -> Iterator[None]:
    """matplotlib warns of every character that its font lacks, with a line of our source."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _MISSING_GLYPH.pattern)
        warnings.filterwarnings("ignore", _UNSUPPORTED_SCRIPT.pattern)
        yield
    missing: dict[str, None] = {}
    for warning in caught:
        if match := _MISSING_GLYPH.match(str(warning.message)):
            missing[chr(int(match[1]))] = None
        else:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
    if missing and file_format != "svg":  # That holds text, which its viewer's fonts draw.
        logger.warning(
            f"{path} shows boxes for {len(missing)} character(s) that the font lacks, such as "
            f"{' '.join(list(missing)[:5])}; save it as .svg, or name a font that has them "
            "as font.family in matplotlib's matplotlibrc"
        )
