"""Runs each test that takes `target` on the CPU, a simulated sm_90 and any real GPU."""

import os

import pytest
import torch
from gpus import find_gpus
from harness import Compiler, Target

TARGETS = ["cpu", "sim_89", "sim_90", "sim_100", "gpu"]

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--targets", help=f"only the tests on some of {','.join(TARGETS)}")
    parser.addoption("--programs", help="keep compiled programs here, and reuse them")
    parser.addoption("--no-gpu-sharing", action="store_true", help="skip if ranks outnumber GPUs")


def pytest_configure(config):
    config.addinivalue_line("markers", "every_arch: also on simulated sm_89 and sm_100")
    config.addinivalue_line("markers", "cpu_only: uses what GPUs lack")
    config.addinivalue_line("markers", "gpu_only: uses what the CPU lacks")


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        present = [name for name in TARGETS if name != "gpu" or find_gpus()]
        metafunc.parametrize("target", present, indirect=True)


def target_of(item):
    return item.callspec.params.get("target") if hasattr(item, "callspec") else None


def suits_its_target(item):
    target, has = target_of(item), item.get_closest_marker
    if target in (None, "cpu"):
        return target is None or not has("gpu_only")
    return not has("cpu_only") and (target in ("sim_90", "gpu") or has("every_arch"))


def pytest_collection_modifyitems(config, items):
    """Only here are the marks of a test's other parameters known."""
    items[:] = filter(suits_its_target, items)
    if chosen := config.getoption("targets"):
        items[:] = [item for item in items if target_of(item) in chosen.split(",")]


@pytest.fixture(scope="session")
def compiler(request, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    return Compiler(request.config.getoption("programs") or shared / "programs")


@pytest.fixture
def target(request, compiler, tmp_path):
    if request.param == "gpu":
        may_share = not request.config.getoption("no_gpu_sharing")
        return Target(find_gpus(), False, compiler, tmp_path, may_share)
    return Target.named(request.param, compiler, tmp_path)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
