import mmap
import sys

import psutil
import pytest

from trfkit._core import memory

MB = 1 << 20
V1 = "36 27 0:32 {root} {folder} rw,relatime shared:9 - cgroup cgroup rw,memory\n"
V2 = "46 36 0:42 {root} {folder} rw - cgroup2 cgroup2 rw\n"


@pytest.fixture
def process(tmp_path, monkeypatch):
    """The folder of a process with no limits yet."""
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    return tmp_path


def test_without_limits_it_is_the_machines_memory(process):
    assert memory.available_bytes() == psutil.virtual_memory().total


@pytest.mark.parametrize(("name", "left"), [("Max address space", 70), ("Max data size", 90)])
def test_an_rlimit_less_what_is_mapped(process, name, left):
    (process / "status").write_text("Name:\ta:b\nVmSize:\t   30720 kB\nVmData:\t   10240 kB\n")
    limits = {"Max data size": "unlimited", "Max stack size": MB, name: 100 * MB}
    (process / "limits").write_text(
        "".join(f"{key:26}{soft:<21}unlimited  bytes\n" for key, soft in limits.items())
    )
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
def test_the_least_limit_of_the_groups_above(process, monkeypatch, mount, root, group, files):
    monkeypatch.chdir(process)
    (process / "cgroup").write_text(f"{group}\n", newline="\n")
    (process / "mountinfo").write_text(mount.format(root=root, folder="groups"), newline="\n")
    for name, limit in files.items():
        (path := process / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{limit}\n", newline="\n")
    assert memory.available_bytes() == 64 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the address space")
def test_this_process_can_map_what_it_is_promised_and_no_more():
    import resource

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
