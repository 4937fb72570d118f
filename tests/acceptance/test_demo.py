"""`make demo`."""

import os
import re
import signal
import sys
from itertools import accumulate

import pytest

from tests.support.terminal import ROOT, left_behind, terminal, wait_for_text

DEMO = [sys.executable, "-m", "app", "demo"]


def test_the_demo_prints_each_limit_beside_its_peak(tmp_path):
    folder = tmp_path / "my notes"
    folder.mkdir()
    for number in range(30):
        (folder / f"{number}.txt").write_text(f"note number {number} " * 1000)
    # The suite's own environment stands in for the one that make would build.
    make = ["make", "-o", ".venv/.installed", "demo", f"FOLDER={folder}"]
    if not (ROOT / ".venv").exists():
        make = [*DEMO, "--folder", folder]

    with terminal(make, tmp_path, ROOT, APP_OUTPUT=str(tmp_path / "out")) as demo:
        assert demo.wait(100) == 0, demo.log

    assert "Compressed 30 files" in demo.log
    assert "Indexed 30 files as 60 rows" in demo.log
    assert re.search(r"^Flower +http://127\.0\.0\.1:\d+", demo.log, re.MULTILINE)
    bars = re.findall(r"^(\w?) +(\w+) +\S{60}$", demo.log, re.MULTILINE)
    hosts = accumulate((host for host, _ in bars), lambda above, host: host or above)
    ran = {(host, task) for host, (_, task) in zip(hosts, bars, strict=True)}
    assert ran >= {(host, "compress") for host in "abc"}
    rows = re.findall(r"^(\w+) +([\w ]+?) +(\d+) +(\d+) +ok$", demo.log, re.MULTILINE)
    assert [row[:3] for row in rows] == [
        *(("one_per_host", host, "1") for host in "abc"),
        *(("big_ram", host, quota) for host, quota in zip("abc", "123", strict=True)),
        ("analytics_db", "all hosts", "1"),
    ]
    assert re.search(r"^The gang ran on a, b, c, node-\w+, node-\w+$", demo.log, re.MULTILINE)
    assert "have left" in demo.log
    assert all(int(peak) <= int(limit) for _, _, limit, peak in rows)
    assert {name for name, _, _, peak in rows if int(peak)} == {row[0] for row in rows}


def test_ctrl_c_in_the_middle_of_the_demo_leaves_no_process(tmp_path):
    (tmp_path / "tmp").mkdir()
    env = {"APP_OUTPUT": str(tmp_path / "out"), "TMPDIR": str(tmp_path / "tmp")}
    with terminal(DEMO, tmp_path, ROOT, **env) as demo:
        wait_for_text(demo, "Compressing")
        demo.wait_for_start(lambda: any(tmp_path.glob("out/*.tar.xz")))
        assert len(demo.processes()) > 8

        demo.send_signal(signal.SIGINT)

        assert demo.wait() == 1
        assert left_behind(demo) == []
        assert list((tmp_path / "tmp").iterdir()) == []
        assert "Traceback" not in demo.log


@pytest.mark.parametrize("has_redis", [True, False])
def test_redis_is_fetched_only_when_missing_and_no_installer_is_an_error(has_redis, tmp_path):
    path = os.environ["PATH"] if has_redis else str(tmp_path)
    argv = [sys.executable, "-m", "app.get_redis", tmp_path / "redis"]

    with terminal(argv, tmp_path, ROOT, PATH=path) as fetch:
        assert fetch.wait() == (0 if has_redis else 1)

    assert ("Install Redis 7 or newer" in fetch.log) != has_redis
    assert not (tmp_path / "redis").exists()
