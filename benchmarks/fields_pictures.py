"""The pictures of docs/fields.

python -m benchmarks.fields_pictures FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.fields_data import COUNTS, METHODS, digits, recovery_error
from trfkit._plots import picture
from trfkit.fields import DBN, Ising, MarkovNetwork, Tree, TreeCRF


def network(path: Path) -> None:
    model = MarkovNetwork(dict.fromkeys("abcde", 2))
    for pair in ("ab", "bc", "cd", "da", "ae"):
        model.add_table(list(pair), np.ones((2, 2)))
    model.plot(path)


def learning(path: Path) -> None:
    with picture(path, 5, 3.2) as figure:
        axes = figure.subplots()
        for method in METHODS:
            axes.loglog(COUNTS, [recovery_error(method, n) for n in COUNTS], "o-", label=method)
        axes.set(xlabel="samples", ylabel="root mean square error")
        axes.minorticks_off()
        axes.set_xticks(COUNTS, [f"{count:,}" for count in COUNTS])
        axes.set_yticks(ticks := [0.005, 0.01, 0.02, 0.05], map(str, ticks))
        axes.legend()


def structure(path: Path) -> None:
    X = Ising.lattice(3, 3, beta=0.5).sample(5000, method="exact")
    full = Ising.fully_connected(9, method="pseudo-likelihood")
    models = {"before": full, "after": full.select_edges(X[:4000], X[4000:]).model}
    # The grid is bent, so that no edge hides behind another.
    row, column = np.divmod(np.arange(9), 3)
    points = np.column_stack([column + 0.25 * (row == 1), row + 0.25 * (column == 1)])
    with picture(path, 5.4, 2.9) as figure:
        for axes, (title, model) in zip(figure.subplots(1, 2), models.items(), strict=True):
            axes.plot(*points[model.edges].T, "o-", color="#1f3b57", linewidth=1, markersize=9)
            axes.set(title=title, aspect="equal")
            axes.set_axis_off()


def tree(path: Path) -> None:
    X = [Tree([["dogs"], ["bark"]], [1, -1]), Tree([["the"], ["bark"], ["peels"]], [1, 2, -1])]
    model = TreeCRF(l2=0.1).fit(X, [["NOUN", "VERB"], ["DET", "NOUN", "VERB"]])
    words = ["the", "dogs", "bark"]
    model.plot(path, Tree([[word] for word in words], [1, 2, -1], names=words))


def main(folder: Path) -> None:
    for draw in (network, learning, structure, tree):
        draw(folder / f"{draw.__name__}.png")
    Ising.lattice(64, 64, periodic=True).plot_samples(folder / "ising.png", [0.2, 0.35, 0.44, 0.6])
    model = DBN().fit(digits(0)[0])
    model.layers_[0].plot_filters(folder / "rbm-filters.png", count=40)
    model.layers_[0].plot_samples(folder / "rbm-samples.png")
    model.plot_samples(folder / "dbn-samples.png")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
