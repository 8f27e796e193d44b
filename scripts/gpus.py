"""A machine's GPUs, real or simulated, and the environment in which fp8-run reaches them."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

# Newest first, with the least compute capability that runs each.
TARGETS = {"sm_100": (10, 0), "sm_90": (9, 0), "sm_89": (8, 9)}


@dataclass(frozen=True)
class Gpus:
    arch: str
    count: int
    simulator: Path | None = None

    @property
    def torch_device(self) -> str:
        """PyTorch cannot run on the simulator."""
        return "cpu" if self.simulator else "cuda"

    def environment(self, kernels: Path) -> dict[str, str]:
        """For a program whose PTX and LLVM IR were dumped into `kernels`."""
        if self.simulator:
            return {
                "LD_LIBRARY_PATH": str(self.simulator),
                "FP8SIM_ARCH": self.arch,
                "FP8SIM_GPUS": str(self.count),
                "FP8SIM_KERNELS": str(kernels),
            }
        # A machine's only cuBLASLt, cuDNN and NCCL may be those that came with PyTorch.
        wheels = [str(lib) for site in sys.path for lib in Path(site).glob("nvidia/*/lib")]
        folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *wheels])
        return {"LD_LIBRARY_PATH": ":".join(folders)}


def find_gpus() -> Gpus | None:
    """The GPUs that have float8. In a rehearsal, one simulated GPU stands in for them."""
    if simulator := os.environ.get("FP8_REHEARSAL"):
        return Gpus("sm_90", 1, Path(simulator))
    if torch.cuda.is_available():
        for arch, least in TARGETS.items():
            if torch.cuda.get_device_capability() >= least:
                return Gpus(arch, torch.cuda.device_count())
    return None


def sharing_environment(rank: int, size: int) -> dict[str, str]:
    """Makes a process one of several ranks on the first GPU.

    NCCL refuses two ranks on one GPU of one host, so each claims a host of its own.
    """
    return {
        "RANK": str(rank),
        "WORLD_SIZE": str(size),
        "LOCAL_RANK": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_HOSTID": f"fp8c-rank-{rank}",
        "NCCL_NET": "Socket",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_P2P_DISABLE": "1",
        "NCCL_SHM_DISABLE": "1",
    }
