import os

import pytest

from erc_services.backends.shards.layout import ProcessLayout, Resources, choose_layout, detect_resources


@pytest.fixture(autouse=True)
def unset_thread_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (Resources(1, 8e9), ProcessLayout(0, 0, 1)),
        (Resources(2, 1e9), ProcessLayout(1, 0, 2)),
        (Resources(4, 8e9), ProcessLayout(1, 1, 4)),
        (Resources(16, 64e9), ProcessLayout(4, 1, 4)),
        (Resources(16, 4e9), ProcessLayout(2, 2, 8)),
        (Resources(16, float("inf")), ProcessLayout(4, 1, 4)),
        (Resources(16, 128e9, has_gpu=True), ProcessLayout(1, 14, 1)),
        (Resources(2, 8e9, has_gpu=True), ProcessLayout(1, 0, 1)),
    ],
)
def test_the_default_follows_the_cores_the_memory_and_the_device(resources, expected):
    assert choose_layout(resources) == expected


def test_options_override_the_default(monkeypatch):
    assert choose_layout(Resources(8, 1e9), 8, 0) == ProcessLayout(8, 0, 1)
    assert choose_layout(Resources(2, 8e9), 0, 3) == ProcessLayout(0, 3, 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert choose_layout(Resources(2, 8e9)).thread_count == 3


def test_a_containers_limits_apply_unless_they_are_max(tmp_path):
    machine = detect_resources(has_gpu=False, cgroup_directory=tmp_path)
    assert machine.core_count == os.process_cpu_count()
    for cpu, memory, expected in (
        ("max 100000", "max", machine),
        ("50000 100000", "1000", Resources(1, 1_000)),
    ):
        (tmp_path / "cpu.max").write_text(f"{cpu}\n")
        (tmp_path / "memory.max").write_text(f"{memory}\n")
        assert detect_resources(has_gpu=False, cgroup_directory=tmp_path) == expected
