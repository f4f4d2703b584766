"""The errors that a user can cause. Each message names the place and the remedy.

A remedy is written for Python and in backticks, as `separator=`, `format='trn'` or `header=False`.
The command shows those as --separator, --format trn and --no-header.
"""

import sys


class TrfkitError(Exception):
    """The base of every error that trfkit raises on purpose."""


class InputError(TrfkitError, ValueError):
    """A file or a piece of data cannot be used as it is."""


class ParameterError(TrfkitError, ValueError):
    """An argument has a bad value, or two arguments cannot work together."""


class ModelFileError(InputError):
    """A model file is damaged, foreign, too new or of the wrong kind."""


class NotFittedError(TrfkitError, ValueError, AttributeError):
    """A model was used before it was fitted."""


class ClusterError(TrfkitError):
    """A cluster cannot be reached, or cannot do the work."""


def not_fitted(model: str) -> NotFittedError:
    """A `NotFittedError`, which is scikit-learn's too if the program has imported that."""
    message = f"this {model} is not fitted yet; call fit, or load a saved model"
    if (theirs := sys.modules.get("sklearn.exceptions")) is None:
        return NotFittedError(message)
    members = {"__reduce__": lambda _: (NotFittedError, (message,))}
    return type("NotFittedError", (NotFittedError, theirs.NotFittedError), members)(message)


def at_line(file: str, line: int, problem: str) -> InputError:
    return InputError(f"{file}, line {line}: {problem}")
