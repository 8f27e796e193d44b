"""Under torch.distributed, each process is one rank."""

import os
import subprocess
import sys
from pathlib import Path

from models import tiny


def torchrun(script, *args, processes=4):
    """Runs a script of this folder, and returns what the processes print."""
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    process = subprocess.run(
        [*launcher, *loopback, Path(__file__).with_name(script), *args],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_four_processes(tmp_path):
    tiny("llama", num_attention_heads=6, num_key_value_heads=2).save_pretrained(
        tmp_path, max_shard_size="100KB"
    )
    assert torchrun("as_a_rank.py", tmp_path).count("all checked") == 4


def test_a_trainer_in_four_processes(tmp_path):
    assert torchrun("trainer_as_a_rank.py", tmp_path / "saved").count("all checked") == 4


def test_a_pipeline_in_four_processes(tmp_path):
    assert torchrun("pipeline_as_a_rank.py", tmp_path / "trace.json").count("all checked") == 4


def test_quantized_weights_in_four_processes():
    assert torchrun("quantized_as_a_rank.py").count("all checked") == 4
