"""Copies what the build reads of NVIDIA's Python packages into a folder laid out as a toolkit."""

import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

toolkit = Path(sys.argv[1])
cuda = Path(str(distribution("nvidia-nvvm").locate_file("nvidia/cu13")))
cudnn = Path(str(distribution("nvidia-cudnn-cu13").locate_file("nvidia/cudnn")))
nccl = Path(str(distribution("nvidia-nccl-cu13").locate_file("nvidia/nccl")))

for root, folder in [
    (cuda, "include"),
    (cuda, "nvvm/libdevice"),
    (cudnn, "include"),
    (nccl, "include"),
]:
    shutil.copytree(root / folder, toolkit / folder, dirs_exist_ok=True)
(toolkit / "bin").mkdir(exist_ok=True)
shutil.copy(cuda / "bin/ptxas", toolkit / "bin")
