"""The presets and samples that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries data/ inside the package; a checkout has it alongside.
DATA = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent / "data"


def presets(folder: str) -> dict[str, Path]:
    """The files of data/FOLDER, by name without the suffix."""
    return {path.stem: path for path in sorted((DATA / folder).iterdir())}
