"""Run as: lit test/lit --param build=FOLDER. The folder defaults to build/."""

from pathlib import Path

import lit.formats

# lit defines these two before it runs this file.
config = globals()["config"]
params = globals()["lit_config"].params

tests = Path(__file__).resolve().parent
root = tests.parents[1]
build = Path(params.get("build", root / "build")).resolve()
llvm_tools = params.get("llvm_tools", "/usr/lib/llvm-22/bin")

config.name = "fp8c"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "test" / "lit")
config.environment["PATH"] = f"{build / 'bin'}:{llvm_tools}:{config.environment['PATH']}"
config.substitutions += [
    ("%{root}", str(root)),
    ("%{build}", str(build)),
    ("%{inputs}", str(tests / "Inputs")),
]
