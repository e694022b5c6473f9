import math

import pytest

from endoserve.runtime.cgroups import read_cpu_limit

V1_MEMBERSHIP = "5:cpuset:/\n4:cpu,cpuacct:/pods/a\n1:name=systemd:/pods/a\n"


def build_v1_files(directory, quota_us):
    return {f"{directory}/cpu.cfs_quota_us": quota_us, f"{directory}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "expected_limit"),
    [
        pytest.param("0::/\n", {"cpu.max": "150000 100000"}, 1.5, id="v2"),
        pytest.param("0::/\n", {"cpu.max": "max 100000"}, math.inf, id="v2 unlimited"),
        pytest.param(
            "0::/a/b\n",
            {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"},
            2,
            id="v2 ancestor",
        ),
        pytest.param(V1_MEMBERSHIP, build_v1_files("cpu,cpuacct", 50000), 0.5, id="v1 container"),
        pytest.param(V1_MEMBERSHIP, build_v1_files("cpu/pods/a", 300000), 3, id="v1 host"),
        pytest.param(V1_MEMBERSHIP, build_v1_files("cpu", -1), math.inf, id="v1 unlimited"),
    ],
)
def test_quota_is_read_in_cores(tmp_path, membership, files, expected_limit):
    contents = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, content in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert read_cpu_limit(tmp_path) == expected_limit


def test_system_without_cgroups_has_no_limit(tmp_path):
    assert read_cpu_limit(tmp_path) == math.inf
