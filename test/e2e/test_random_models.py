"""Random networks under random recipes, meshes and plans.

Each is compared with one rank unfused and, where nothing is quantized, with PyTorch.
"""

import itertools
import math
import random

import pytest
import torch
from harness import Target, seeds
from random_model import RandomModel
from recipes import WEIGHT_ONLY

TRAINABLE = ["tensorwise", "rowwise", "rowwise_with_gw_hp", "delayed", "blockwise", "mxfp8"]
STYLES = ["colwise", "rowwise", "replicated"]
# So large that a weight's change is its gradient, with nothing left of the weight.
RATE = 2.0**60
DRAWS = 5
FOUND_FAULTS = {
    "a batch split over microbatches, dp and tp": ("cpu", 178),
    "a transposed concatenation of codes that spilled": ("sim_100", 423),
}
# Tensor cores keep about 14 bits of a sum of float8 products.
TENSOR_CORE_EPSILON = 2.0**-13


def shake(tensors, jitter):
    def move(x):
        return (x.double() * (1 + jitter * torch.randn(x.shape).double())).to(x.dtype)

    return {name: move(x) if x.is_floating_point() else x for name, x in tensors.items()}


class Case:
    """Two seeds and all targets share a computation and its reference. Each arranges it anew."""

    def __init__(self, seed, arch):
        self.model_seed = seed // 2
        self.model, self.random = RandomModel(self.model_seed), random.Random(f"{self.model_seed}")
        self.task = self.random.choice(["infer", "infer", "infer", "train", "train", "backward"])
        self.numerics = self.choose_numerics()
        # Each batch group has its own scales. On one rank, microbatches make the same groups.
        self.groups = 1
        if self.task != "backward":
            self.groups = self.random.choice([n for n in (1, 2, 3, 4) if self.model.batch % n == 0])
        self.plain_flags = ["--no-fuse"] + [f"--microbatches={self.groups}"] * (self.groups > 1)
        self.random = random.Random(f"{seed} {arch}")
        self.flags = self.choose_arrangement()

    def maybe(self, chance, *flags):
        return list(flags) if self.random.random() < chance else []

    def choose_numerics(self):
        recipes = TRAINABLE + WEIGHT_ONLY * (self.task != "train")
        self.is_quantized = self.random.random() < 0.7
        if not self.is_quantized:
            return ["--recipe=none"]
        chosen = [self.random.choice(recipes)]
        for layer in self.model.layers:
            chosen += self.maybe(0.1, f"{layer}={self.random.choice([*recipes, 'none'])}")
        group = self.random.choice([8, 16, 64]) if chosen[0] in WEIGHT_ONLY[2:] else None
        return ["--recipe", ",".join(chosen)] + [f"--group-size={group}"] * bool(group)

    def choose_arrangement(self):
        layers = self.model.layers
        mesh = {"dp": 9}
        while math.prod(mesh.values()) > 8 or (self.groups > 1 and self.groups % mesh["dp"]):
            mesh = {axis: self.random.choice([1, 1, 2, 2, 3, 4]) for axis in ("dp", "tp")}
            mesh["pp"] = min(self.random.choice([1, 1, 1, 2, 3]), max(len(layers) - 2, 1))
        flags = ["--mesh", ",".join(f"{axis}={size}" for axis, size in mesh.items())]
        flags += self.maybe(0.3 * (mesh["tp"] > 1), "--sequence-parallel")
        flags += self.maybe(0.05, "--no-fuse") or self.maybe(0.1, "--plain-attention")
        if layers:
            plan = ",".join(f"{layer}={self.random.choice(STYLES)}" for layer in layers)
            flags += self.maybe(0.5, "--plan", plan)
        if self.task == "train":
            flags += self.maybe(0.3, "--no-fsdp")
        if self.task != "infer" and layers:
            flags += self.maybe(0.3, "--recompute", self.random.choice(layers).rpartition(".")[0])
        if self.groups == 1:
            return [*flags, "--global-scales"]
        return [*flags, f"--microbatches={self.groups // mesh['dp']}"]

    def run(self, target, model, flags, jitter=0.0):
        """The outputs and, under each trained weight's name, its gradient."""
        task = {"infer": [], "train": ["--train=sgd"], "backward": ["--backward"]}[self.task]
        program = target.compile(model.source(), *task, *self.numerics, *flags)
        inputs, weights = shake(model.graph.inputs, jitter), shake(model.graph.weights, jitter)
        trained = [name for name, weight in model.weights.items() if weight.requires_grad]
        if self.task == "infer":
            return target.execute(program, inputs, weights)[0]
        if self.task == "train":
            out, _ = target.execute(program, inputs, weights, "--steps=1", f"--lr={RATE}")
            return out | {name: out[name].double() / -RATE for name in trained}
        out, _ = target.execute(program, inputs | weights, weights)
        given = inputs | weights | out | {"loss.grad": torch.ones(())}
        given |= {f"{name}.grad": torch.zeros_like(out[name]) for name in model.outputs}
        gradients, _ = target.execute(program, given, weights, "--entry=backward")
        return out | {name: gradients[f"{name}.grad"] for name in trained}


def distance(a, b):
    assert a.shape == b.shape
    return (a.double() - b.double()).norm().item()


def find_excesses(case, target, draw):
    """For each result that is too far off, by how many dB.

    How far is too far depends on the result's condition. PyTorch's own error in the model's type
    shows that; and so does a run on inputs moved in their last bits, which flips doubtful codes.
    """
    model, with_gradients = RandomModel(case.model_seed, draw), case.task != "infer"
    exact = model.expect(with_gradients)
    rounded = RandomModel(case.model_seed, draw, is_exact=False).expect(with_gradients)
    epsilon = torch.finfo(model.dtype).eps
    if case.is_quantized and target.is_gpu and not target.is_simulated:
        epsilon = max(epsilon, TENSOR_CORE_EPSILON)

    cpu = target.cpu_beside()
    actual = case.run(target, model, case.flags)
    plain = case.run(cpu, model, case.plain_flags)
    shaken = case.run(cpu, model, case.plain_flags, epsilon) if case.is_quantized else plain

    excesses = {}
    for name, expected in exact.items():
        allowed = 4 * distance(rounded[name], expected) + 2 * distance(shaken[name], plain[name])
        # A gradient that cancels is as uncertain as its terms, which the loss stands for.
        allowed += epsilon * (2 * expected.norm().item() + exact["loss"].item() / 16)
        errors = [distance(actual[name], plain[name])]
        errors += [distance(actual[name], expected)] * (not case.is_quantized)
        if not all(error <= allowed for error in errors):
            excesses[name] = round(20 * math.log10(sum(errors) / allowed), 1)
    return excesses


def find_lasting_excesses(case, target):
    """One flipped code can spoil a small tensor, but only a fault spoils it on every draw."""
    always = find_excesses(case, target, 0)
    for draw in range(1, DRAWS):
        if always:
            again = find_excesses(case, target, draw)
            always = {name: min(dB, again[name]) for name, dB in always.items() if name in again}
    return always


@pytest.mark.parametrize("seed", seeds(12))
def test_random_model(target, seed):
    case = Case(seed, target.arch)
    described = " ".join([case.task, str(case.model.dtype), *case.numerics, *case.flags])
    assert not find_lasting_excesses(case, target), described


@pytest.mark.cpu_only
def test_a_scale_from_the_wrong_examples_would_be_noticed(target):
    cases = (Case(seed, target.arch) for seed in itertools.count())
    case = next(c for c in cases if c.model.dtype == torch.float32 and c.model.batch > 3)
    case.task, case.is_quantized, case.numerics = "infer", True, ["--recipe=tensorwise"]
    case.flags, case.plain_flags = ["--mesh=dp=2"], ["--no-fuse"]
    assert find_lasting_excesses(case, target)["y"] > 40


@pytest.mark.parametrize("fault", FOUND_FAULTS)
def test_what_once_failed(compiler, tmp_path, fault):
    name, seed = FOUND_FAULTS[fault]
    test_random_model(Target.named(name, compiler, tmp_path), seed)
