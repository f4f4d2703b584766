import mmap
import os
import resource

import pytest

from trfkit._core import memory

MB = 1 << 20
INSTALLED = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
V1 = "36 27 0:32 {root} {folder} rw,relatime shared:9 - cgroup cgroup rw,memory\n"
V2 = "46 36 0:42 {root} {folder} rw - cgroup2 cgroup2 rw\n"


@pytest.fixture
def rlimits(tmp_path, monkeypatch):
    """A process with no limits yet, whose files are in `tmp_path`."""
    limits = {}
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(
        resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2
    )
    return limits


def test_without_limits_it_is_the_machines_memory(rlimits):
    assert memory.available_bytes() == INSTALLED


@pytest.mark.parametrize(("kind", "left"), [(resource.RLIMIT_AS, 70), (resource.RLIMIT_DATA, 90)])
def test_an_rlimit_less_what_is_mapped(rlimits, tmp_path, kind, left):
    (tmp_path / "status").write_text("Name:\ta:b\nVmSize:\t   30720 kB\nVmData:\t   10240 kB\n")
    rlimits[kind] = 100 * MB
    assert memory.available_bytes() == left * MB


@pytest.mark.parametrize(
    ("mount", "root", "group", "files"),
    [
        (V2, "/", "0::/", {"memory.max": 64 * MB}),
        (V2, "/", "0::/job/step", {"job/memory.max": 64 * MB, "job/step/memory.max": "max"}),
        (V2, "/", "0::/job", {"job/memory.high": 64 * MB, "other/memory.max": MB}),
        (V1, "/docker/7", "4:memory:/docker/7", {"memory.limit_in_bytes": 64 * MB}),
        (
            V1,
            "/",
            "4:cpu,memory:/job\n3:pids:/other",
            {"job/memory.limit_in_bytes": 64 * MB, "memory.limit_in_bytes": 2**63 - 4096},
        ),
    ],
)
def test_the_least_limit_of_the_groups_above(rlimits, tmp_path, mount, root, group, files):
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(mount.format(root=root, folder=tmp_path / "groups"))
    for name, limit in files.items():
        (path := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{limit}\n")
    assert memory.available_bytes() == 64 * MB


def test_this_process_can_map_what_it_is_promised_and_no_more():
    before = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 200 * MB, before[1]))
    try:
        promised = memory.available_bytes()
        mmap.mmap(-1, promised - 8 * MB).close()
        with pytest.raises(OSError, match="allocate"):
            mmap.mmap(-1, promised + 8 * MB)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
