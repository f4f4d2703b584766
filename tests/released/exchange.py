"""Moves a model of every kind from one system to another.

Run `python -m tests.released.exchange save FOLDER` on the first, and `check FOLDER` on the second.
"""

import json
import sys
from pathlib import Path

import trfkit
from tests.released import zoo


def save(folder):
    folder.mkdir(parents=True)
    for name, (make, _) in zoo.ZOO.items():
        (model := make(folder)).save(folder / f"{name}.model")
        (folder / f"{name}.json").write_text(json.dumps(zoo.answers(name, model)))


def check(folder):
    for name in zoo.ZOO:
        path = folder / f"{name}.model"
        assert zoo.answers(name, trfkit.load(path)) == zoo.saved_answers(path), name
    print(f"{len(zoo.ZOO)} models of the other system give their answers on {sys.platform}")


if __name__ == "__main__":
    {"save": save, "check": check}[sys.argv[1]](Path(sys.argv[2]))
