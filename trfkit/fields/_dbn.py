"""The deep belief network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, Progress
from trfkit._estimator import Estimator, State
from trfkit._io.text import Source
from trfkit._plots import fields as pictures
from trfkit._plots.canvas import check_picture
from trfkit.fields._contrastive import MAX_UNITS
from trfkit.fields._rbm import RBM, transformer_tags


class DBN(Estimator):
    """An RBM on top, whose visible units drive directed layers of logistic units below it.

    hidden: the number of units in each hidden layer, from the bottom.

    The other arguments are `RBM`'s, and hold for every layer. `layers_` lists the RBMs.
    """

    _kind = "dbn"

    def __init__(
        self,
        hidden: Sequence[int] = (256, 256),
        *,
        method: str = "pcd",
        k: int = 1,
        epochs: int = 30,
        batch_size: int = 16,
        learning_rate: float = 0.05,
        l2: float = 0.0,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.hidden = hidden
        self.method = method
        self.k = k
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.l2 = l2
        self.seed = seed
        self.threads = threads

    def fit(self, X: Any, y: Any = None, *, callback: Callback | None = None) -> "DBN":
        """Train each layer as an RBM on the mean activities of the one below. `y` is ignored."""
        if not isinstance(self.hidden, Sequence | np.ndarray) or not len(self.hidden):
            raise ParameterError(
                f"hidden must list the layers' sizes, such as (256, 256), not {self.hidden!r}"
            )
        sizes = [checks.integer("each of hidden", size, 1, MAX_UNITS) for size in self.hidden]
        layers: list[RBM] = []

        def relay(progress: Progress) -> object:
            return callback and callback(replace(progress, stage=f"layer {len(layers) + 1}"))

        for depth, size in enumerate(sizes):
            X = layers[-1].transform(X) if layers else X
            layers.append(self._layer(depth, size).fit(X, callback=relay))
        self.layers_ = layers
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The top layer's mean activities, from one pass upward."""
        self._require_fitted()
        for layer in self.layers_:
            X = layer.transform(X)
        return X

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X).transform(X)

    def sample(self, count: int, *, sweeps: int = 1000, seed: int | None = None) -> np.ndarray:
        """Visible rows of 0 and 1: `RBM.sample` at the top, then one draw down each layer."""
        self._require_fitted()
        rng = np.random.default_rng(checks.seed(self.seed if seed is None else seed))
        rows = self.layers_[-1].sample(count, sweeps=sweeps, seed=int(rng.integers(2**63)))
        for layer in reversed(self.layers_[:-1]):
            means = layer._machine(upside_down=True).activate(rows.astype(np.float32))
            rows = (rng.random(means.shape) < means).astype(np.int32)
        return rows

    def plot_samples(
        self,
        path: Source,
        *,
        shape: tuple[int, int] | None = None,
        count: int = 40,
        seed: int | None = None,
    ) -> None:
        """Draw samples, as images of `shape` or square."""
        check_picture(path)
        pictures.tiles(path, self.sample(count, seed=seed), shape)

    def __sklearn_tags__(self) -> Any:
        return transformer_tags(super().__sklearn_tags__())

    def _layer(self, depth: int, size: int) -> RBM:
        seed = (checks.seed(self.seed) + depth) % 2**63
        return RBM(**self.get_params()).set_params(hidden=size, seed=seed)

    def _is_fitted(self) -> bool:
        return hasattr(self, "layers_")

    def _state(self) -> State:
        arrays = {
            f"{depth}.{name}": array
            for depth, layer in enumerate(self.layers_)
            for name, array in layer._state()[1].items()
        }
        return {"layers": len(self.layers_)}, arrays

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.layers_ = []
        for depth in range(checks.integer("layers", meta["layers"], 1)):
            own = {name.removeprefix(f"{depth}."): array for name, array in arrays.items()}
            layer = self._layer(depth, len(own["hidden_bias"]))
            layer._restore({}, own)
            if depth and len(layer.visible_bias_) != self.layers_[-1].hidden:
                raise InputError("its layers do not fit together")
            self.layers_.append(layer)

    def _describe(self) -> dict[str, Any]:
        sizes = ", ".join(str(len(layer.hidden_bias_)) for layer in self.layers_)
        return {"visible": len(self.layers_[0].visible_bias_), "hidden": sizes}
