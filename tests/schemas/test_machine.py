import math

import pytest

from opweave.schemas import machine

V2 = "30 20 0:26 {root} {folder} rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 20 0:27 {root} {folder}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 20 0:28 {root} {folder}/memory rw - cgroup cgroup rw,memory\n"
)
IN_V1 = "5:cpuset:/other\n4:cpu,cpuacct:/pod/a\n3:memory:/pod/a\n0::/\n"


def proc_with(folder, mounts, root, groups, files):
    mounted = folder / "c groups"
    escaped = str(mounted).replace(" ", r"\040")
    (folder / "mountinfo").write_text(mounts.format(root=root, folder=escaped))
    (folder / "cgroup").write_text(groups)
    for name, text in files.items():
        (mounted / name).parent.mkdir(parents=True, exist_ok=True)
        (mounted / name).write_text(f"{text}\n")
    return folder


@pytest.mark.parametrize(
    ("mounts", "root", "groups", "files", "cores", "memory"),
    [
        (V2, "/", "0::/\n", {"cpu.max": "150000 100000", "memory.max": 4096}, 1.5, 4096),
        (V2, "/", "0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, math.inf, math.inf),
        (
            *(V2, "/", "0::/pod/a\n"),
            {"pod/cpu.max": "100 100", "pod/a/cpu.max": "400 100", "pod/a/memory.max": 7},
            *(1, 7),
        ),
        (
            *(V1, "/pod/a", IN_V1),
            {"cpu/cpu.cfs_quota_us": 50, "cpu/cpu.cfs_period_us": 100},
            *(0.5, math.inf),
        ),
        (
            *(V1, "/", IN_V1),
            {
                "cpu/pod/a/cpu.cfs_quota_us": -1,
                "cpu/pod/a/cpu.cfs_period_us": 100,
                "memory/pod/memory.limit_in_bytes": 9,
            },
            *(math.inf, 9),
        ),
        ("", "/", "", {}, math.inf, math.inf),
    ],
)
def test_limits_of_cgroups(tmp_path, mounts, root, groups, files, cores, memory):
    proc = proc_with(tmp_path, mounts, root, groups, files)
    assert (machine.cpu_quota(proc), machine.memory_limit(proc)) == (cores, memory)


def test_a_small_container_has_one_core_and_its_own_memory(tmp_path, monkeypatch):
    files = {"cpu.max": "20000 100000", "memory.max": 1 << 20}
    monkeypatch.setattr(machine, "_PROC", proc_with(tmp_path, V2, "/", "0::/\n", files))
    assert (machine.cpu_count(), machine.memory_bytes()) == (1, 1 << 20)
