"""The job's share of the machine, under a container's limits."""

import pytest

from crawler.pipeline.runner import get_cpu_count, get_cpu_times, get_memory_limit

VERSION_2 = {
    "proc/self/cgroup": "0::/pod/job\n",
    "sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pod/job/memory.max": "max\n",
    "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
    "sys/fs/cgroup/pod/memory.max": "1000000\n",
}
VERSION_1 = {
    "proc/self/cgroup": "3:cpu,cpuacct:/docker/1\n2:memory:/docker/1\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_limits_are_read_from_the_control_group(files, tmp_path):
    assert get_memory_limit(tmp_path) > 1_000_000
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (get_cpu_count(tmp_path), get_memory_limit(tmp_path)) == (1, 1_000_000)


def test_the_run_queue_time_is_read_if_the_kernel_reports_it(tmp_path):
    assert get_cpu_times(tmp_path)[1] == 0
    (tmp_path / "proc/thread-self").mkdir(parents=True)
    (tmp_path / "proc/thread-self/schedstat").write_text("7000000000 2500000000 90\n")
    assert get_cpu_times(tmp_path)[1] == 2.5
