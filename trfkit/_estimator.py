"""What every model shares: scikit-learn's conventions, saving and pickling."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, BinaryIO, ClassVar, TypeVar

import numpy as np

from trfkit import _migrations
from trfkit._core import public
from trfkit._core.errors import ParameterError, not_fitted
from trfkit._core.progress import Callback
from trfkit._data.answering import answer_files
from trfkit._io import store
from trfkit._io.text import Source

Model = TypeVar("Model", bound="Estimator")
State = tuple[dict[str, Any], dict[str, np.ndarray]]


class Estimator:
    """A subclass keeps each constructor argument under its own name, and checks it in `fit`.

    It names its `_kind`, and says what fitting leaves with `_is_fitted`, `_state` and `_restore`.
    """

    _kind: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if public.HOMES.get(cls.__name__) == cls.__module__:
            public.public(cls)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in self._parameters()}

    def set_params(self: Model, **params: Any) -> Model:
        """Change constructor arguments, for the next `fit`."""
        known = self._parameters()
        if unknown := sorted(params.keys() - known.keys()):
            raise ParameterError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}; it has {', '.join(known)}"
            )
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def save(self, path: Source) -> None:
        """Write the model for `trfkit.load`. A failure leaves an earlier file as it was."""
        self._require_fitted()
        meta, arrays = self._state()
        stored = {"params": self._saved_params(), "state": meta}
        store.write(path, store.Contents(self._kind, stored, arrays))

    def answer_files(
        self: Model,
        answer: Callable[[Model, str], Iterable[bytes]],
        path: Source,
        output: Source | BinaryIO,
        *,
        callback: Callback | None = None,
    ) -> list[Any]:
        """Apply a function to a file, or to every file of a folder, and write its results.

        Threads or a cluster's workers share a folder's files, and each result appears under its
        file's name once it is whole.

        Args:
            answer: A function of the model and a file, which yields bytes. If it is a generator,
                `answer_files` gives back what it returned.
            path: The file or folder to read.
            output: An open binary file, or for a folder the folder to write.
        """
        return answer_files(self, answer, path, output, callback)

    def get_metadata_routing(self) -> Any:
        """For scikit-learn's routing: whether `fit` and `score` want a `sample_weight`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in filter(partial(hasattr, self), ("fit", "score")):
            if "sample_weight" in inspect.signature(getattr(self, method)).parameters:
                getattr(request, method).add_request(param="sample_weight", alias=None)
        return getattr(self, "_metadata_request", request)  # The name that `clone` copies.

    def set_fit_request(self: Model, *, sample_weight: bool | str | None) -> Model:
        """Say whether scikit-learn should route `sample_weight` to `fit`."""
        self._metadata_request = self.get_metadata_routing()
        self._metadata_request.fit.add_request(param="sample_weight", alias=sample_weight)
        return self

    def set_score_request(self: Model, *, sample_weight: bool | str | None) -> Model:
        """Say whether scikit-learn should route `sample_weight` to `score`."""
        self._metadata_request = self.get_metadata_routing()
        self._metadata_request.score.add_request(param="sample_weight", alias=sample_weight)
        return self

    def __repr__(self) -> str:
        changed = (
            f"{name}={getattr(self, name)!r}"
            for name, parameter in self._parameters().items()
            if repr(getattr(self, name)) != repr(parameter.default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._state() if self._is_fitted() else None
        return unpickle_model, (type(self), self.get_params(), state)

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted()

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    @classmethod
    def _parameters(cls) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(cls).parameters

    @classmethod
    def _build(cls: type[Model], params: Mapping[str, Any], state: State | None) -> Model:
        """The model that was saved so, by any release. The pickles of 0.1.0 call this by name."""
        params, state = _migrations.upgraded(cls._kind, dict(params), state)
        model = cls(**params)
        if state is not None:
            model._restore(*state)
        return model

    def _require_fitted(self) -> None:
        if not self._is_fitted():
            raise not_fitted(type(self).__name__)

    def _saved_params(self) -> dict[str, Any]:
        """The constructor's arguments as JSON can hold them.

        The thread count belongs to the machine that uses a model, so it is left out.
        """
        return {name: value for name, value in self.get_params().items() if name != "threads"}

    def _is_fitted(self) -> bool:
        raise NotImplementedError

    def _state(self) -> State:
        """All that fitting left, as JSON values and arrays."""
        raise NotImplementedError

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Take `_state` back. Arrays may be read-only, and are checked before C indexes by them."""
        raise NotImplementedError

    def _describe(self) -> dict[str, Any]:
        """What `trfkit info` shows."""
        raise NotImplementedError


@public.public
def unpickle_model(kind: type[Model], params: Mapping[str, Any], state: State | None) -> Model:
    return kind._build(params, state)
