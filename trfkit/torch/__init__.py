"""A CRF layer for PyTorch, with pytorch-crf's interface. It needs the `neural` extra."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "trfkit.torch needs PyTorch: pip install 'trfkit[neural]'", name=error.name
    ) from error

from trfkit._core import public as _public
from trfkit.torch._layer import CRF

__all__ = ["CRF"]

_public.publish(__name__, [CRF])
