"""Joules, from scripted counters."""

import asyncio
import os
from pathlib import Path

import pytest

from harness.base.conversation import Usage
from harness.models import energy
from harness.models.energy import Meter
from tests.proof.evals.rig import case
from tests.support.shell import harness, write

NVML = """\
import pathlib

class NVMLError(Exception): ...

def nvmlDeviceGetCount(): return 1
def nvmlInit(): ...
def nvmlDeviceGetHandleByIndex(number): return number
def nvmlDeviceGetTotalEnergyConsumption(_): return int(pathlib.Path(__file__).with_name("mj").read_text())
"""
pytestmark = pytest.mark.skipif(
    Path("/sys/class/powercap/intel-rapl").exists(), reason="a real counter would add"
)


@pytest.fixture
def spend(tmp_path, monkeypatch):
    write(folder := tmp_path / "card", {"pynvml.py": NVML, "nvidia-smi": "", "mj": "7000"})
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return lambda joules: (folder / "mj").write_text(str(int((folder / "mj").read_text()) + 1000 * joules))


def test_usage_and_eval_give_a_local_models_joules(bench, model, spend):
    bench.configure(files=case("one"))
    model.otherwise = lambda _: spend(120) and "yes"
    assert "120 J" in harness("eval", "-H", bench.folder, "--trust").stdout
    assert harness("usage", "-H", bench.folder, "--json").json["total"]["joules"] == 120


def test_requests_that_overlap_share_what_was_used_meanwhile(spend):
    async def measure():
        first = await (meter := Meter()).begin()
        spend(10)
        second = await meter.begin()
        spend(100)
        shares = [await meter.end(first), await meter.end(second)]
        await meter.close()
        return shares

    assert asyncio.run(measure()) == [60, 50]


def test_a_counter_that_cannot_be_read_gives_unknown_and_not_zero(bench, model, spend, tmp_path):
    (tmp_path / "card" / "mj").unlink()
    model.script("Done.")
    assert bench.run().usage.joules is None


def test_a_sum_with_an_unmeasured_call_is_unknown():
    assert (Usage() + Usage(1, joules=2) + Usage(1, joules=3)).joules == 5
    assert (Usage(1, joules=2) + Usage(1)).joules is None


def test_a_processors_counter_may_wrap_round(tmp_path, monkeypatch, capsys):
    zone = {"name": "package-0", "energy_uj": "9000000", "max_energy_range_uj": "10000000"}
    write(tmp_path, {f"intel-rapl:0/{name}": text for name, text in zone.items()})

    def asking():
        yield "\n"
        (tmp_path / "intel-rapl:0/energy_uj").write_text("2000000")
        yield "\n"

    monkeypatch.setattr(energy, "_RAPL", tmp_path)
    monkeypatch.setattr("sys.stdin", asking())
    monkeypatch.setattr("pynvml.nvmlInit", lambda: None)
    monkeypatch.setattr("pynvml.nvmlDeviceGetCount", lambda: 0)
    energy._answer_with_readings()
    assert capsys.readouterr().out.split() == ["9.0", "12.0"]
