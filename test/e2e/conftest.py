"""Runs each test that takes `target` on the CPU, a simulated sm_90 and any real GPU."""

import os

import pytest
import torch
from harness import Compiler, Target

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--targets", help="only these, of cpu, sim_89, sim_90, sim_100 and gpu")
    parser.addoption("--programs", help="keep compiled programs here, and reuse them")


def pytest_configure(config):
    config.addinivalue_line("markers", "every_arch: also on simulated sm_89 and sm_100")
    config.addinivalue_line("markers", "cpu_only: uses what GPUs lack")
    config.addinivalue_line("markers", "gpu_only: uses what the CPU lacks")


def pytest_generate_tests(metafunc):
    if "target" not in metafunc.fixturenames:
        return
    has = metafunc.definition.get_closest_marker
    names = [] if has("gpu_only") else ["cpu"]
    if not has("cpu_only"):
        names += ["sim_89", "sim_90", "sim_100"] if has("every_arch") else ["sim_90"]
        names += ["gpu"] * torch.cuda.is_available()
    if chosen := metafunc.config.getoption("targets"):
        names = [name for name in names if name in chosen.split(",")]
    metafunc.parametrize("target", names, indirect=True)


@pytest.fixture(scope="session")
def compiler(request, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    return Compiler(request.config.getoption("programs") or shared / "programs")


@pytest.fixture
def target(request, compiler, tmp_path):
    if request.param == "gpu":
        major, minor = torch.cuda.get_device_capability()
        return Target(f"sm_{major}{minor}", False, compiler, tmp_path, torch.cuda.device_count())
    is_simulated = request.param != "cpu"
    return Target(request.param.replace("sim", "sm"), is_simulated, compiler, tmp_path)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
