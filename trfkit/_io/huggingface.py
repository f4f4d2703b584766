"""Opening a Hugging Face network. Only safetensors are read, and a repository's code never runs."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trfkit._core.errors import InputError, TrfkitError


def open_network(name: str, kind: str) -> tuple[Any, Any, str | None, list[str]]:
    """Open a folder, or the hub's NAME or NAME@REVISION, with that Auto class of transformers.

    Gives its tokeniser, the network, NAME@COMMIT if it is the hub's, and the weights that it lacks.
    """
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise TrfkitError(f"{name} needs torch and transformers; install trfkit[neural]")
    import torch
    import transformers

    path, pinned, how = name, None, dict[str, Any](trust_remote_code=False)
    try:
        with _silenced(transformers.utils.logging):
            if not os.path.isdir(name):  # The hub's cache has a folder for each commit.
                path, _, wanted = name.partition("@")
                found = transformers.utils.cached_file(path, "config.json", revision=wanted or None)
                how["revision"] = Path(found).parent.name
                pinned = f"{path}@{how['revision']}"
            tokenizer = transformers.AutoTokenizer.from_pretrained(path, **how)
            # A configuration may name a kernel on the hub for its attention, which would be run.
            how |= {"use_safetensors": True, "attn_implementation": None}
            network, loading = getattr(transformers, kind).from_pretrained(
                path, output_loading_info=True, **how
            )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot open {name} ({cause}); give its name on the Hugging Face hub, or its folder; "
            "a saved model looks for the folder in the working one"
        ) from None
    return tokenizer, network.to(torch.float32).eval(), pinned, sorted(loading["missing_keys"])


@contextlib.contextmanager
def _silenced(log: Any) -> Iterator[None]:
    """Loading would list the unused head of every pretrained network as a fault."""
    level, had_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if had_bars:
            log.enable_progress_bar()
