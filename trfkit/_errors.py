"""The errors that a user can cause. Each message names the place and the remedy."""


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


def at_line(file: str, line: int, problem: str) -> InputError:
    return InputError(f"{file}, line {line}: {problem}")
