"""The pictures of docs/fields.

python -m benchmarks.fields_pictures FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.fields_data import digits
from trfkit.fields import DBN, Ising, MarkovNetwork


def network(path: Path) -> None:
    model = MarkovNetwork(dict.fromkeys("abcde", 2))
    for pair in ("ab", "bc", "cd", "da", "ae"):
        model.add_table(list(pair), np.ones((2, 2)))
    model.plot(path)


def main(folder: Path) -> None:
    network(folder / "network.png")
    Ising.lattice(64, 64, periodic=True).plot_samples(folder / "ising.png", [0.2, 0.35, 0.44, 0.6])
    model = DBN().fit(digits(0)[0])
    model.layers_[0].plot_filters(folder / "rbm-filters.png", count=40)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
