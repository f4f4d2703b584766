"""Prints what pyproject.toml claims: `pythons`, or the `lowest` version of each requirement."""

import sys
from itertools import chain
from pathlib import Path

import tomllib

settings = tomllib.loads(Path("pyproject.toml").read_text())
project = settings["project"]

if sys.argv[1] == "pythons":
    prefix = "Programming Language :: Python :: "
    print(*(line.removeprefix(prefix) for line in project["classifiers"] if prefix in line))
else:
    extras = project["optional-dependencies"].values()
    for line in chain(settings["build-system"]["requires"], project["dependencies"], *extras):
        if ">=" in line:
            print(line.replace(">=", "=="))
