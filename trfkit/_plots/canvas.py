"""A figure that is drawn without a screen and written whole."""

import contextlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from trfkit import _checks
from trfkit._errors import TrfkitError
from trfkit._io.output import check_writable, replacing
from trfkit._io.text import Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_picture(path: Source) -> str:
    """The picture's format. Refuses what cannot be drawn, before the work that it would show."""
    if importlib.util.find_spec("matplotlib") is None:
        raise TrfkitError("pictures need matplotlib; install trfkit with its `plots` extra")
    check_writable(path)
    suffix = _checks.choice(
        "a picture's suffix", Path(path).suffix.lower(), (".png", ".svg", ".pdf")
    )
    return suffix[1:]


@contextlib.contextmanager
def picture(path: Source, width: float = 6.4, height: float = 4.4) -> Iterator["Figure"]:
    """A figure of that many inches, saved on leaving. A `$` in users' text stays a `$`."""
    file_format = check_picture(path)
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure((width, height), layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format=file_format, dpi=110)
