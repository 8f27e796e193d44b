"""Makes the archive with which gpu-check runs on a machine that lacks the compiler.

The archive is a small copy of the repository, built, with Python packages in site/.
"""

import argparse
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("FP8_BUILD_DIR", ROOT / "build"))
NAME, ARCH, LIMIT_MIB = "fp8c-gpu-check", "sm_90", 50

SOURCES = ["bench", "docs/gpu-check.md", "examples", "pyproject.toml", "scripts"]
SOURCES += ["test/data", "test/e2e", "test/python"]
EXECUTABLES = ["bin/fp8-ckpt", "bin/fp8-run", "test/runtime-test"]
MODULE = "python/fp8c/_runtime.abi3.so"
PACKAGES = ["safetensors", "torchao", "pytest", "pytest-xdist"]
PACKAGES += ["execnet", "iniconfig", "packaging", "pluggy", "pygments", "tqdm"]
# Our module runs on any of them, through nanobind's back end for that version.
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
# The driver and NVIDIA's libraries load into our processes, and need the machine's own.
SYSTEM_LIBRARIES = {"libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"}


def copy(source: Path, destination: Path) -> None:
    """Leaves out caches: Python's, and the simulator's host code."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    else:
        shutil.copy(source, destination)


def libraries_of(executable: Path) -> dict[str, Path]:
    listing = subprocess.check_output(["ldd", executable], text=True)
    found = re.findall(r"(\S+) => (.+) \(0x", listing)
    return {name: Path(path) for name, path in found if name not in SYSTEM_LIBRARIES}


def add_runtime(build: Path) -> None:
    binaries = {build / name: BUILD / name for name in EXECUTABLES}
    for name in EXECUTABLES:
        binaries |= {build / "lib" / lib: path for lib, path in libraries_of(BUILD / name).items()}
    for destination, source in binaries.items():
        copy(source, destination)
        # Unlike LD_LIBRARY_PATH, this keeps our libraries away from PyTorch.
        subprocess.check_call(["patchelf", "--set-rpath", "$ORIGIN/../lib", destination])
    copy(BUILD / "test/runtime/kernels", build / "test/runtime/kernels")


def add_fp8c(build: Path, scratch: Path) -> None:
    """The package, and in place of its compiler a cache of the programs that its test needs."""
    for name in "fp8c", "fp8c_commands":
        copy(ROOT / "python" / name, build / "python" / name)
    for name in "bin", "lib":
        (build / "python/fp8c" / name).symlink_to(f"../../{name}")
    copy(BUILD / MODULE, build / MODULE)
    subprocess.check_call(["patchelf", "--set-rpath", "$ORIGIN/../../lib", build / MODULE])

    environment = os.environ | {"FP8C_CACHE_DIR": str(scratch / "cache")}
    test = ROOT / "test/python/test_cuda.py"
    if subprocess.call([sys.executable, "-m", "pytest", test, "--quiet"], env=environment):
        sys.exit(f"gpu-check: {test.name} fails on the simulator, so programs may be missing")
    (build / "cache").mkdir(mode=0o700)
    # The simulator reads the kernels in a rehearsal.
    for name in "programs", "kernels":
        copy(scratch / "cache" / name, build / "cache" / name)


def add_nanobind_backends(site: Path, scratch: Path) -> None:
    backend = f"nanobind-backend=={importlib.metadata.version('nanobind-backend')}"
    for version in PYTHONS:
        folder = scratch / f"backend-{version}"
        options = ["--quiet", "--only-binary=:all:", "--platform=manylinux_2_28_x86_64"]
        options += [f"--python-version={version}", f"--target={folder}", "--no-compile"]
        subprocess.check_call([sys.executable, "-m", "pip", "install", *options, backend])
        shutil.copytree(folder, site, dirs_exist_ok=True)


def add_programs(programs: Path, packed: Path) -> None:
    reports = programs.glob("*/report.json")
    folders = [path.parent for path in reports if json.loads(path.read_text())["target"] == ARCH]
    if not folders:
        sys.exit(f"gpu-check: {programs} holds no program for {ARCH}")
    for folder in folders:
        copy(folder, packed / folder.name)
    # The CPU programs that GPU tests compare with.
    for path in [*programs.glob("beside/*/model.fp8x"), *programs.glob("beside/*/report.json")]:
        copy(path, packed / path.relative_to(programs))
    for script in "gpu_programs.py", "gpu_passes.py", "gpu_train.py":
        subprocess.check_call([sys.executable, ROOT / "bench" / script, BUILD, packed, ARCH])


def add_packages(site: Path) -> None:
    for package in PACKAGES:
        for file in importlib.metadata.files(package) or []:
            # torchao's float8 is plain Python; its extensions are for one version of PyTorch.
            is_needless = file.suffix == ".pyc" or file.match("torchao/*.so")
            if file.parts[0] != ".." and not is_needless:
                copy(Path(file.locate()), site / file)


def pack(archive: Path, programs: Path | None, scratch: Path) -> None:
    if programs is None:
        programs = scratch / "programs"
        options = ["--targets=sim_90", f"--programs={programs}", "--numprocesses=auto", "--quiet"]
        if subprocess.call([sys.executable, "-m", "pytest", ROOT / "test/e2e", *options]):
            sys.exit("gpu-check: tests fail on the simulator, so programs may be missing")
    top = scratch / NAME
    for name in SOURCES:
        copy(ROOT / name, top / name)
    add_runtime(top / "build")
    add_programs(programs, top / "build/packed")
    add_fp8c(top / "build", scratch)
    add_packages(top / "site")
    add_nanobind_backends(top / "site", scratch)

    draft = scratch / "archive"
    # Root keeps the owners when it unpacks, and fp8c refuses a cache that is another user's.
    subprocess.check_call(
        ["tar", "--owner=0", "-I", "xz -3 -T0", "-cf", draft, "-C", scratch, NAME]
    )
    mebibytes = draft.stat().st_size / 2**20
    if mebibytes > LIMIT_MIB:
        sys.exit(f"gpu-check: the archive has {mebibytes:.1f} MiB, and the limit is {LIMIT_MIB}")
    shutil.move(draft, archive)
    print(
        f"{archive}: {mebibytes:.1f} MiB. Unpack it with tar xf, and run {NAME}/scripts/gpu-check"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check pack", description=__doc__)
    parser.add_argument("archive", type=Path, metavar="FILE", help="the .tar.xz to write")
    parser.add_argument(
        "--programs",
        type=Path,
        metavar="DIR",
        help="the programs that a run of the tests kept; by default, run them on the simulator",
    )
    args = parser.parse_args()
    if args.archive.is_dir() or not os.access(args.archive.parent, os.W_OK):
        sys.exit(f"gpu-check: cannot write {args.archive}")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            pack(args.archive, args.programs, Path(scratch))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu-check: {error}")


if __name__ == "__main__":
    main()
