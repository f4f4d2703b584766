"""Stands in for `python -m ziglang` under wine, which lacks the file locks that zig.exe takes.

The arguments go to the same release's program for Linux, which $ZIG names.
"""

import _winapi
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def for_linux(argument: str) -> str:
    return re.sub(r"^(-[IL])?Z:", r"\1", argument).replace("\\", "/")


# Wine can start a program of Linux's but not wait for it, so the status comes back in a file.
SCRIPT = '"$@" >"$0/log" 2>&1; echo $? >"$0/ending"; mv "$0/ending" "$0/status"'

with tempfile.TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as folder:
    command = ["/bin/sh", "-c", SCRIPT, *map(for_linux, [folder, os.environ["ZIG"], *sys.argv[1:]])]
    _winapi.CreateProcess(
        None, subprocess.list2cmdline(command), None, None, 0, 0, None, None, None
    )
    while not Path(folder, "status").exists():
        time.sleep(0.1)
    sys.stderr.buffer.write(Path(folder, "log").read_bytes())
    sys.exit(int(Path(folder, "status").read_bytes()))
