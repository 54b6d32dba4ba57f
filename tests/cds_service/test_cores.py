import os

import pytest

from cds_service import cores

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, 6),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 6),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 6),
        ("0::/pod/app\n", {"pod/app/cpu.max": "500000 100000\n", "pod/cpu.max": "300000 100000\n"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1\n", V1 | {"cpu/cpu.cfs_quota_us": "400000\n"}, 4),
        ("2:cpu:/\n0::/\n", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 6),
    ],
)
def test_the_cores_are_the_fewest_that_affinity_and_quotas_allow(
    tmp_path, monkeypatch, groups, files, expected
):
    monkeypatch.setattr(cores, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    written = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (written | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.usable_cores() == expected
