"""What a passing rehearsal of gpu-check does not show."""

import math
import time

import pytest
import torch
from gpu_check import Command, run_together
from gpus import Gpus
from harness import BUILD, Target
from oracle import E4M3


def test_one_failing_rank_fails_its_part():
    ranks = [Command(["sh", "-c", f"echo rank {rank}; exit {rank}"]) for rank in range(2)]
    outcome = run_together("part", ranks, time.monotonic() + 300)
    assert (outcome.verdict, outcome.log) == ("FAILED", "rank 0\nrank 1\n")


def test_a_part_that_hangs_is_ended():
    outcome = run_together("part", [Command(["sleep", "1000"])], time.monotonic())
    assert outcome.verdict == "OUT OF TIME"


@pytest.mark.parametrize("is_simulated", [False, True])
def test_only_hardware_takes_its_limit_from_pytorch(monkeypatch, tmp_path, is_simulated):
    scaled_mm = torch._scaled_mm
    monkeypatch.setattr(torch, "_scaled_mm", lambda *a, **k: scaled_mm(*a, **k) * (1 + 2**-10))
    a, b = torch.randn(5, 21).to(E4M3), torch.randn(7, 21).to(E4M3)
    a_scale, b_scale = torch.rand(1, 1), torch.rand(7, 1)

    def oracle(matmul):
        return matmul(a, a_scale, b, b_scale)

    target = Target(Gpus("sm_90", 1, BUILD / "simulator"), is_simulated, None, tmp_path)
    expected = 120 if is_simulated else 20 * math.log10(2**10) - 6
    assert target.limit(120, oracle) == pytest.approx(expected, abs=0.01)
    assert target.limit(40, oracle) == 40
