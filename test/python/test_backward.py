"""A compiled module takes part in autograd as an eager one does."""

import copy
import gc
import weakref

import pytest
import torch
from importing import Function
from models import MLP, decibels
from torch import nn
from torch.utils.checkpoint import checkpoint

import fp8c


class Twins:
    """A compiled module and an eager copy, to which the same things are done."""

    def __init__(self, module, direct, **options):
        self.module, self.eager = module, copy.deepcopy(module)
        self.compiled = fp8c.compile(module, **{"recipe": "none"} | options)
        if direct:
            self.compiled.train()

    def check(self, action, limit=100):
        """Compares what `action(module)` returns, and then the gradients."""
        found = []
        for module in self.compiled, self.eager:
            torch.manual_seed(1)
            found.append([*(action(module) or ()), *(each.grad for each in module.parameters())])
        assert any(each is not None for each in found[1])
        for actual, expected in zip(*found, strict=True):
            assert (actual is None) == (expected is None)
            if expected is not None:
                assert actual.dtype == expected.dtype and decibels(actual, expected) > limit


@pytest.fixture(params=["deferred", "direct"])
def direct(request):
    """Whether the first call is already one of the differentiable program."""
    return request.param == "direct"


def batch():
    return torch.randn(4, 16, requires_grad=True)


def step(module):
    x = batch()
    module(x).square().sum().backward()
    return [x.grad]


def test_any_optimizer_trains(direct, target):
    twins = Twins(MLP(), direct, target=target)
    optimizers = {
        each: torch.optim.Adagrad(each.parameters(), 0.05, initial_accumulator_value=0.1)
        for each in (twins.compiled, twins.eager)
    }

    def train(module):
        for number in range(4):
            optimizers[module].zero_grad(set_to_none=number % 2)
            step(module), step(module)
            optimizers[module].step()
        with torch.no_grad():
            return [module(batch()), *module.parameters()]

    twins.check(train, 90)


def test_several_calls_hooks_and_a_retained_graph(direct):
    def action(module):
        seen = []
        module.up.weight.register_hook(lambda grad: seen.append(grad) or 2 * grad)
        module.down.bias.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone()))
        x = batch()
        loss = (module(module(x)).mul_(3) * module(batch())).sum()
        (only_x,) = torch.autograd.grad(loss, x, retain_graph=True)
        assert not seen and all(each.grad is None for each in module.parameters())
        (only_bias,) = torch.autograd.grad(loss, module.up.bias, retain_graph=True)
        loss.backward(retain_graph=True)
        loss.backward()
        assert len(seen) == 4
        return [only_x, only_bias, x.grad, *sorted(seen, key=torch.Tensor.dim)]

    Twins(MLP(), direct).check(action)


def test_what_autograd_refuses(direct):
    def called():
        compiled, x = Twins(MLP(), direct).compiled, batch()
        return compiled, x, compiled(x).sum()

    _, _, loss = called()
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
    _, x, loss = called()
    with pytest.raises(NotImplementedError, match="create_graph"):
        torch.autograd.grad(loss, x, create_graph=True)
    for choose in lambda m, _: m.down.weight, lambda _, x: x:
        compiled, x, loss = called()
        choose(compiled, x).detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied, self.spare, self.idle = (nn.Linear(16, 16) for _ in range(4))
        self.tied.weight = self.first.weight
        self.first.bias.requires_grad_(False)

    def forward(self, pair, scale):
        h = self.tied(self.first(pair[0]).tanh() * pair[1]) * scale
        return {"h": h, "spare": self.spare(h), "best": h.argmax(-1), "fixed": h.detach() * 2}


def test_tied_frozen_and_unused(direct):
    def action(module):
        x = batch()
        result = module([x, x], scale=0.5)
        assert not result["best"].requires_grad
        (result["h"] * result["fixed"]).sum().backward()
        return [x.grad]

    twins = Twins(Heads(), direct)
    twins.check(action)
    assert twins.module.spare.weight.grad is None
    assert not twins.compiled([batch(), batch()], scale=0.5)["fixed"].requires_grad


def test_a_gradient_of_zero_is_still_one(direct):
    x = batch()
    Twins(Function(lambda _, x: x.floor()), direct).compiled(x).sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))


def test_steps_leave_frozen_weights_alone(compilations):
    module = MLP()
    module.up.requires_grad_(False)
    compiled = fp8c.compile(module).train()
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    step(compiled)
    session = compiled._caller.training._session
    memory, count = session.memory(), len(compilations)
    assert memory["loaded"] == sum(each.nbytes for each in module.up.parameters())
    optimizer.step()
    step(compiled)
    assert (session.memory(), len(compilations)) == (memory, count)
    assert compiled._caller.training._session is session

    loss = compiled(batch()).sum()
    module.up.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    loss = compiled(batch()).sum()
    module.up.load_state_dict(MLP().up.state_dict(), assign=True)
    compiled(batch())
    with pytest.raises(RuntimeError, match="frozen weight was replaced"):
        loss.backward()


def test_freezing_and_new_weights_are_followed(direct):
    twins, other = Twins(MLP(), direct), MLP().state_dict()
    for change in (
        lambda m: m.up.requires_grad_(False),
        lambda m: m.load_state_dict(other),
        lambda m: m.up.requires_grad_(True),
        lambda m: m.load_state_dict(copy.deepcopy(other), assign=True),
    ):
        for module in twins.module, twins.eager:
            module.zero_grad()
            change(module)
        twins.check(step)


def test_inference_pays_nothing_until_a_backward_pass(cache, compilations):
    twins = Twins(MLP().eval(), direct=False)
    x = batch()
    kept = weakref.ref(x)
    assert twins.compiled(x).requires_grad
    del x
    gc.collect()
    assert kept() is None and len(compilations) == 1 and "--backward" not in compilations[0]

    def action(module):
        loss = module(batch()).sum()
        module.train().requires_grad_(False)
        module.requires_grad_(True).up.requires_grad_(False)
        loss.backward()
        module.eval().requires_grad_(True)
        for each in module.up.parameters():
            each.grad = None

    twins.check(action)
    twins.check(step)
    assert len(compilations) == 2 and "backward" in twins.compiled.inspect()
    assert twins.compiled._programs._session is None
    with torch.no_grad():
        assert not twins.compiled(batch()).requires_grad
    assert len(compilations) == 2 and "backward" not in twins.compiled.inspect()


def test_a_call_that_cannot_be_repeated_says_so():
    twins = Twins(MLP(), direct=False)
    loss = twins.compiled(batch()).sum()
    twins.module.gain = twins.eager.gain = 2.0
    with pytest.raises(RuntimeError, match="MLP has changed between a call and its backward"):
        loss.backward()
    twins.check(step)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: 2 * x)
    backward = staticmethod(lambda _, grad: -grad)


class Adversary(MLP):
    def forward(self, x):
        return Reversed.apply(super().forward(x))


def test_what_cannot_be_differentiated_still_runs(tmp_path):
    module, x = Adversary(), batch()
    compiled = fp8c.compile(module, recipe="none")
    with pytest.raises(fp8c.UnsupportedError, match="Reversed"):
        compiled(x).sum().backward()
    assert decibels(compiled(x), module(x)) > 100


def test_weights_from_a_file_pass_gradients_on(tmp_path):
    module, x = MLP(), batch()
    fp8c.export(module, x, tmp_path / "model.mlir")
    empty = copy.deepcopy(module).to("meta")
    compiled = fp8c.compile(empty, recipe="none", weights=tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="'up.weight'.*meta device; freeze it"):
        compiled(x).sum().backward()
    empty.requires_grad_(False)
    actual, expected = (torch.autograd.grad(each(x).sum(), x)[0] for each in (compiled, module))
    assert decibels(actual, expected) > 100


@pytest.mark.parametrize("parent", ["eager", "checkpointed", "compiled"])
def test_blocks_inside_a_model(parent):
    eager = nn.Sequential(nn.Linear(16, 16), MLP(), nn.Tanh(), MLP())
    model = copy.deepcopy(eager)
    for index in 1, 3:
        model[index] = fp8c.compile(model[index], recipe="none")
    run = {
        "eager": model,
        "checkpointed": lambda x: checkpoint(model, x, use_reentrant=False),
        "compiled": fp8c.compile(model, recipe="none"),
    }[parent]
    x = torch.randn(4, 16)
    for each in run, eager:
        each(each(x)).sum().backward()
    assert isinstance(model[1], fp8c.CompiledModule)
    for actual, expected in zip(model.parameters(), eager.parameters(), strict=True):
        assert decibels(actual.grad, expected.grad) > 100


def test_dropout_follows_the_seed_and_masks_the_gradient(direct, target):
    compiled = Twins(nn.Dropout(0.25), direct, target=target).compiled
    x = torch.ones(64, 64, requires_grad=True)
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    (first + 8 * second).sum().backward()
    torch.testing.assert_close(x.grad, first + 8 * second)
    assert 0.2 < (first == 0).float().mean() < 0.3 and not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(compiled(x), first)


class Centered(MLP):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(16))

    def forward(self, x):
        y = super().forward(x - self.mean)
        self.mean.lerp_(x.detach().mean(0), 0.5)
        return y


def test_buffers_advance_once_for_each_call():
    twins = Twins(Centered(), direct=False)
    for _ in range(2):
        twins.check(lambda m: [*step(m), m.mean])
    with pytest.raises(RuntimeError, match="Centered changes a buffer"):
        step(twins.compiled.eval())


def test_autocast(direct):
    def action(module):
        with torch.autocast("cpu", torch.bfloat16):
            y = module(torch.randn(4, 16))
        y.float().sum().backward()
        return [y]

    Twins(MLP(), direct).check(action, 40)


def test_param_dtype_is_a_narrow_copy_over_f32_masters(direct):
    module, x = MLP(), torch.randn(4, 16)
    narrow = copy.deepcopy(module).bfloat16()
    y = Twins(module, direct, param_dtype=torch.bfloat16).compiled(x)
    expected = narrow(x.bfloat16())
    assert y.dtype == torch.bfloat16 and decibels(y, expected) > 40
    (y.sum() + expected.sum()).backward()
    for master, copied in zip(module.parameters(), narrow.parameters(), strict=True):
        assert master.grad.dtype == master.dtype == torch.float32
        assert decibels(master.grad, copied.grad) > 40
