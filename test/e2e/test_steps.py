"""What fp8-run does with a training program: its flags, its defaults and its output file."""

import pytest
import torch
from harness import command, save

SOURCE = """
!v = tensor<6xf32>
func.func @main(%x: !v {fp8.input = "x"}, %w: !v {fp8.param = "w", fp8.aliases = ["tied"]})
    -> (tensor<f32> {fp8.output = "loss"}) {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %y = arith.mulf %x, %w : !v
  %squares = arith.mulf %y, %y : !v
  %loss = linalg.reduce { arith.addf } ins(%squares : !v) outs(%zero : tensor<f32>) dimensions = [0]
  return %loss : tensor<f32>
}
"""
X, W = torch.arange(1.0, 7.0) / 4, torch.arange(-2.0, 4.0) + 0.5


def in_file(**values):
    return {
        f"optimizer.{name}": torch.tensor([x], dtype=torch.float64) for name, x in values.items()
    }


@pytest.mark.parametrize(
    "train, flags, given, settings",
    [
        ("adamw", [], {}, {}),
        ("adam", ["--processes"], {}, {}),
        ("adamw", ["--lr=0.1"], in_file(lr=7, beta1=0.5), {"lr": 0.1, "betas": (0.5, 0.999)}),
        (
            "momentum",
            ["--momentum=0.5", "--weight-decay=2"],
            {},
            {"momentum": 0.5, "weight_decay": 2},
        ),
    ],
)
def test_steps_with_flags_a_file_and_defaults(target, train, flags, given, settings):
    program = target.compile(SOURCE, f"--train={train}", "--mesh=dp=2")
    flags = ["--steps=20", "--stats", "--bench", "--iterations=1", *flags]
    outputs, printed = target.execute(program, {"x": X} | given, {"tied": W}, *flags)

    w = W.clone().requires_grad_()
    kinds = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "momentum": torch.optim.SGD}
    optimizer, losses = kinds[train]([w], **settings), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append((X * w).square().sum())
        losses[-1].backward()
        optimizer.step()
    expected = {
        "losses": torch.stack(losses),
        "loss": losses[-1],
        "w": w,
        "optimizer.grad_norm": w.grad.norm(),
        "optimizer.step": torch.tensor(20),
        "optimizer.skipped": torch.tensor(0),
    }
    torch.testing.assert_close(outputs, expected, rtol=1e-5, atol=1e-5)
    assert "call rank 1 all_reduce" in printed and "median_ms" in printed


def test_mistakes(compiler, tmp_path):
    def error(program, *flags):
        inputs = save({"x": X}, tmp_path / "inputs")
        process = command("fp8-run", program.path, "--inputs", inputs, "--stats", *flags)
        assert process.returncode == 1
        return process.stderr

    trains = compiler(SOURCE, "--train=adamw", "--mesh=dp=2")
    assert "needs weight 'w': give --weights" in error(trains)
    assert "weight 'w' (or 'tied') is missing" in error(trains, "--weights", tmp_path / "inputs")
    assert "--momentum does not apply" in error(trains, "--momentum=0.9")
    assert "compile it with --train" in error(compiler(SOURCE), "--steps=2")
    listing = command("fp8-run", trains.path, "--inspect").stdout
    assert "optimizer adamw" in listing and "state w f32[6], trained" in listing
    clashing = compiler(SOURCE.replace('"loss"', '"losses"'), "--train=sgd")
    assert "that name is for the losses" in error(clashing)


def test_steps_that_change_nothing_are_reported(compiler, tmp_path):
    tensors = save({"x": X / 0, "w": W}, tmp_path / "tensors")
    files = ["--inputs", tensors, "--weights", tensors, "-o", tmp_path / "out"]
    process = command("fp8-run", compiler(SOURCE, "--train=sgd").path, *files, "--steps=3")
    assert "3 of 3 steps changed nothing: 3 had a gradient that is not finite" in process.stderr


def test_another_entry_only_runs(target):
    other = """
    func.func @scale(%x: !v {fp8.input = "x"}, %w: !v {fp8.param = "w", fp8.aliases = ["tied"]})
        -> (!v {fp8.output = "y"}) {
      %y = arith.mulf %x, %w : !v
      return %y : !v
    }"""
    program = target.compile(SOURCE + other, "--train=sgd", "--mesh=dp=2")
    outputs, _ = target.execute(program, {"x": X}, {"w": W}, "--entry=scale")
    torch.testing.assert_close(outputs, {"y": X * W})
