"""A release's pickles keep opening, and new ones name nothing that could move."""

import importlib
import json
import pickle
import pickletools
import pkgutil
import subprocess
import sys

import pytest

import trfkit
from tests.released import pickles, zoo

SAVED = [path for folder in pickles.FOLDERS for path in sorted(folder.glob("*.pickle"))]
NEEDS = {"neural": "transformers", "torch-layer": "torch"}


def case(value, kind, name):
    return pytest.param(value, id=name, marks=[pytest.mark.slow] if kind in NEEDS else [])


def opened(path):
    pytest.importorskip(NEEDS.get(path.stem, "trfkit"))
    return pickle.loads(path.read_bytes())


def private_names(value):
    """Protocol 3 spells each name out, where later ones may refer back to a string."""
    steps = list(pickletools.genops(pickle.dumps(value, 3)))
    names = {text.replace(" ", ".") for code, text, _ in steps if code.name == "GLOBAL"}
    found = {name for name in names if name.startswith("trfkit.") and "._" in name}
    if "builtins.getattr" in names:  # A method is pickled as its owner and its name.
        strings = (text for _, text, _ in steps if isinstance(text, str))
        owners = [type(value), trfkit.CRF]
        found |= {s for s in strings if s[:1] == "_" != s[1:2] and callable_in(owners, s)}
    return found


def public_modules(package=trfkit):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def callable_in(owners, name):
    return any(callable(getattr(owner, name, None)) for owner in owners)


def test_every_kind_has_a_pickle():
    assert {path.stem for path in SAVED} == set(pickles.KINDS)


@pytest.mark.slow
def test_every_public_class_and_function_is_pickled_by_a_public_path():
    pytest.importorskip("sklearn")  # One adapter module needs it.
    offered = [getattr(m, name) for m in public_modules() for name in m.__all__]
    assert not private_names(list(filter(callable, offered)))


@pytest.mark.parametrize("path", [case(p, p.stem, f"{p.parent.name}/{p.stem}") for p in SAVED])
def test_a_saved_pickle_gives_its_answers(path):
    expected = zoo.saved_answers(path)
    again = pickle.dumps(value := opened(path))
    if path.stem != "names":  # A function gets its public path when `trfkit` is asked for it.
        assert not private_names(value)
    assert pickles.answers(path.stem, value) == expected
    assert pickles.answers(path.stem, pickle.loads(again)) == expected


@pytest.mark.parametrize(
    "name",
    [case(name, name, name) for name in sorted(pickles.KINDS.keys() - zoo.ZOO.keys())],
)
def test_a_new_object_names_only_public_paths(name, tmp_path):
    pytest.importorskip(NEEDS.get(name, "trfkit"))
    assert not private_names(pickles.KINDS[name][0](tmp_path))


def test_private_names_are_noticed():
    assert private_names(trfkit._io.store.Contents) == {"trfkit._io.store.Contents"}
    assert private_names(trfkit.CRF._build) == {"_build"}


def test_the_names_are_public_whatever_was_imported_first():
    """Here no name is ever asked of `trfkit` but `load`."""
    program = """if True:
        import json, sys, trfkit
        models = [trfkit.load(path) for path in sys.argv[1:]]
        print(json.dumps([type(model).__module__ for model in models]))
    """
    paths = sorted(zoo.PRESENT.glob("*.model"))
    printed = subprocess.check_output([sys.executable, "-c", program, *paths])
    assert set(json.loads(printed)) == {"trfkit", "trfkit.asr", "trfkit.fields"}
