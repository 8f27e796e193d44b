"""Other projects, built outside the tree against what `cmake --install` gives."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import BUILD, ROOT, save
from oracle import decibels, reference, swiglu
from safetensors.torch import load_file
from test_training import WEIGHTS, block


def run(*words, **environment):
    process = subprocess.run(
        [*map(str, words)], env=os.environ | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def build(source, prefix):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-w"]
    run("cmake", "-GNinja", "-S", source, "-B", source / "build", *options)
    run("cmake", "--build", source / "build")
    return source / "build"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has moved since it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


@pytest.fixture(scope="module")
def examples(prefix):
    return build(shutil.copytree(ROOT / "examples/embedding", prefix.parent / "examples"), prefix)


def test_the_library_exports_the_listed_symbols_alone(prefix):
    """Add a new function to the list, and never take one out."""
    library = prefix / "lib/libfp8rt.so.0"
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).stdout
    assert sorted(exported.split()) == (ROOT / "runtime/api/Symbols.txt").read_text().split()
    assert "[libfp8rt.so.0]" in run("readelf", "--dynamic", library).stdout


def test_no_package_names_the_source_or_the_build(prefix):
    for path in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        assert str(ROOT) not in path.read_text() and str(BUILD) not in path.read_text(), path


@pytest.mark.parametrize("finder", ["cmake", "pkg-config"])
def test_inference_in_c(prefix, examples, tmp_path, finder):
    infer = examples / "infer"
    if finder == "pkg-config":
        found = run(
            finder, "--cflags", "--libs", "fp8rt", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
        )
        infer, strict = tmp_path / "infer", ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
        link = [*found.stdout.split(), f"-Wl,-rpath,{prefix}/lib"]
        run("cc", *strict, examples.parent / "infer.c", *link, "-o", infer)
    data, program = reference("ffn"), tmp_path / "ffn.fp8x"
    run(prefix / "bin/fp8-compile", ROOT / "examples/ffn.mlir", "--mesh=tp=2", "-o", program)
    x = data["x"].flatten(0, 1)
    files = save(data, tmp_path / "data"), save({"x": x}, tmp_path / "x")
    run(infer, program, *files, tmp_path / "y")
    expected = swiglu(x, *(data[name] for name in WEIGHTS))
    assert decibels(load_file(tmp_path / "y")["y"], expected) > 60


def test_training_in_cpp_stops_and_goes_on(prefix, examples, tmp_path):
    g, source = block("error")
    (tmp_path / "block.mlir").write_text(source)
    flags = ["--train=adamw", "--mesh=dp=2", "--global-scales", "-o", tmp_path / "step.fp8x"]
    run(prefix / "bin/fp8-compile", tmp_path / "block.mlir", *flags)
    files = [flags[-1], save(g.weights, tmp_path / "w"), save(g.inputs, tmp_path / "x"), tmp_path]

    def train(steps):
        def run_rank(rank):
            place = {"RANK": str(rank), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
            return run(examples / "train", *files, steps, **place)

        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(run_rank, range(2))
        assert "rank 1 of 2 has met the others" in second.stderr and not second.stdout
        return [float(line.split()[-1]) for line in first.stdout.splitlines()]

    losses, expected = torch.tensor(train(4) + train(10)), reference("ffn")
    torch.testing.assert_close(losses, expected["tensorwise.adamw.losses"], rtol=5e-3, atol=0)
    run(prefix / "bin/fp8-ckpt", "merge", tmp_path / "checkpoint", "-o", tmp_path / "merged")
    for name in WEIGHTS:
        trained = load_file(tmp_path / "merged")[name]
        assert decibels(trained, expected[f"tensorwise.adamw.{name}"]) >= 50


PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(tool LANGUAGES C CXX)
find_package(fp8 REQUIRED)
add_executable(tool tool.cpp)
target_link_libraries(tool PRIVATE fp8::pipelines)
"""
TOOL = """
#include "fp8/Pipelines.h"
#include "mlir/Parser/Parser.h"

int main(int, char **argv) {
  mlir::DialectRegistry registry;
  mlir::fp8::registerDialects(registry);
  mlir::MLIRContext context(registry);
  auto module = mlir::parseSourceFile<mlir::ModuleOp>(argv[1], &context);
  mlir::PassManager passes(&context);
  mlir::fp8::buildRaise(passes);
  passes.addPass(mlir::fp8::createQuantize());
  if (failed(passes.run(*module)))
    return 1;
  module->walk([](mlir::fp8::ScaledMatmulOp op) { llvm::outs() << op.getLayer() << " "; });
}
"""


def test_another_mlir_project_runs_the_passes(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "tool.cpp").write_text(TOOL)
    assert (
        run(build(tmp_path, prefix) / "tool", ROOT / "examples/ffn.mlir").stdout.split() == WEIGHTS
    )
