"""Runs a packed archive against the simulator, as on a machine that has only PyTorch."""

import argparse
import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from gpu_pack import BUILD, EXECUTABLES, MODULE, NAME, PACKAGES, libraries_of


def make_bare_python(folder: Path) -> None:
    """Like the present one, less the packages that the archive has to bring."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib"))
    packed = {"fp8c-build.pth"}
    for name in [*PACKAGES, "nanobind-backend"]:
        packed |= {file.parts[0] for file in importlib.metadata.files(name) or []}
    for entry in site.iterdir():
        if entry.name not in packed:
            (folder / site.relative_to(sys.prefix) / entry.name).symlink_to(entry)


def rehearse(archive: Path, options: list[str], scratch: Path) -> int:
    subprocess.check_call(["tar", "-xf", archive, "-C", scratch])
    top = scratch / NAME
    for name in [*EXECUTABLES, MODULE]:
        for library in libraries_of(top / "build" / name).values():
            if not library.is_relative_to(top):
                sys.exit(f"gpu-check: the archive's {name} loads {library} from outside")
    make_bare_python(scratch / "python")
    # The package's tests look for the simulator in the package's build tree.
    (top / "build/simulator").symlink_to(BUILD / "simulator")
    environment = {
        "PATH": f"{scratch / 'python/bin'}:{os.defpath}",
        "HOME": str(scratch),
        "FP8_REHEARSAL": str(BUILD / "simulator"),
    }
    # The simulator is far slower than a GPU.
    defaults = ["--minutes=30", f"--output={BUILD / 'rehearsal.txt'}"]
    return subprocess.call([top / "scripts/gpu-check", *defaults, *options], env=environment)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check rehearse", description=__doc__)
    parser.add_argument("archive", type=Path, metavar="FILE")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="for gpu-check")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(rehearse(args.archive, args.options, Path(scratch).resolve()))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu-check: {error}")


if __name__ == "__main__":
    main()
