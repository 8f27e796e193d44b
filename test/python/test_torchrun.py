"""Under torch.distributed, each process is one rank."""

import os
import subprocess
import sys
from pathlib import Path

from models import tiny


def test_four_processes(tmp_path):
    tiny("llama", num_attention_heads=6, num_key_value_heads=2).save_pretrained(
        tmp_path, max_shard_size="100KB"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    process = subprocess.run(
        [*torchrun, *loopback, Path(__file__).with_name("as_a_rank.py"), tmp_path],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("all checked") == 4
