"""What cannot be imported is listed in one exception, and bad indices are found."""

import dataclasses
import pickle
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from importing import Function, mlir_of
from models import tiny, token_ids
from torch import nn

import fp8c
from fp8c.importer import import_module


def problems_of(module, *args, **kwargs):
    with pytest.raises(fp8c.UnsupportedError) as caught:
        import_module(module, args, kwargs)
    return caught.value


def text_at(place):
    return Path(place.file).read_text().splitlines()[place.line - 1].strip()


def spectrum(x):
    return torch.fft.rfft(x).abs()


class Awkward(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            x = x * 2
        while not x.max() < 1:
            x = x / 2
        x = x * int(x.argmax())
        x = x.sort().values
        return x + x[x > 0].mean() + spectrum(x).sum() + torch.rand_like(x)


def test_one_exception_lists_every_problem_with_its_place():
    module = nn.Sequential(nn.Linear(4, 4), nn.Sequential(Awkward()), Awkward())
    error = problems_of(module, torch.randn(3, 4))
    expected = [
        ("a branch depends", "if x.sum() > 0:"),
        ("a branch depends", "while not x.max() < 1:"),
        ("the values in a tensor are read", "x = x * int("),
        ("aten.sort is not", "x = x.sort()"),
        ("aten.index gives a shape", "return x + x[x > 0]"),
        ("aten.fft_rfft is not", "return torch.fft.rfft(x)"),
        ("aten.rand_like is not", "return x + x[x > 0]"),
    ]
    for path in "1.0", "2":
        found = [each for each in error.problems if each.place.module == path]
        assert len(found) == len(expected), error
        for problem, (cause, line) in zip(found, expected, strict=True):
            assert problem.cause.startswith(cause)
            assert text_at(problem.place).startswith(line)
            assert f"{problem.cause}\n    in module '1.0' at {__file__}:" in str(error)
    assert len(error.problems) == 2 * len(expected)
    assert str(error).count("and in '2'") == len(expected)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_failure_after_a_branch_is_blamed_on_the_branch():
    def forward(_, x):
        if x.isfinite().all():
            return x
        raise ValueError("not finite")

    (problem,) = problems_of(Function(forward), torch.ones(2)).problems
    assert text_at(problem.place) == "if x.isfinite().all():"


def test_a_branch_on_a_shape_that_depends_on_data(capfd):
    def forward(_, x):
        found = x.nonzero()
        return x if found.shape[0] > 1 else -x

    branch, shape = problems_of(Function(forward), torch.ones(4)).problems
    assert "depends on the values" in branch.cause and "if found" in text_at(branch.place)
    assert "aten.nonzero" in shape.cause and "nonzero" in text_at(shape.place)
    assert capfd.readouterr() == ("", "")


@torch.library.custom_op("fp8c_test::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x + 1


def test_an_op_that_stops_the_trace_is_listed_with_those_before():
    error = problems_of(Function(lambda _, x: opaque(x.sort()[0])), torch.ones(4))
    causes = {"fp8c_test.opaque is not supported", "aten.sort is not supported"}
    assert {each.cause for each in error.problems} == causes


def test_the_modules_own_errors_pass_through():
    with pytest.raises(RuntimeError, match="same reduction dim"):
        import_module(nn.Linear(4, 4), (torch.ones(2, 3),))


def test_dtypes_that_pytorch_refuses_are_refused():
    with pytest.raises(RuntimeError, match="torch.bfloat16 and torch.float32, in module '0'"):
        import_module(nn.Sequential(nn.Linear(4, 4)), (torch.ones(2, 4).bfloat16(),))


def test_what_nothing_needs_is_no_problem():
    assert "arith.negf" in mlir_of(lambda _, x: (x.sort(), -x)[1], torch.ones(4))


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "dynamic", "factor": 2.0},
        {"rope_type": "longrope", "factor": 2.0, "short_factor": [1] * 4, "long_factor": [2] * 4},
    ],
)
def test_dynamic_rope_is_named(rope):
    model = tiny("llama", num_hidden_layers=1, rope_parameters=rope | {"rope_theta": 1e4})
    error = problems_of(model, token_ids(1, 4))
    assert {each.place.module for each in error.problems} == {"model.rotary_emb"}
    assert all(each.cause.startswith("dynamic RoPE scaling") for each in error.problems)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_refused():
    module = nn.Sequential(torch.jit.script(nn.Linear(2, 2)))
    (problem,) = problems_of(module, torch.ones(2)).problems
    assert "TorchScript" in problem.cause and problem.place.module == "0"


def test_active_alpha_dropout_suggests_eval():
    module = nn.Sequential(nn.Linear(4, 4), nn.AlphaDropout(0.5), nn.FeatureAlphaDropout(0.5))
    error = problems_of(module, torch.ones(2, 4))
    assert [each.place.module for each in error.problems] == ["1", "2"]
    assert ".eval()" in str(error)


@dataclasses.dataclass
class Batch:
    x: torch.Tensor


OUTSIDE = nn.Linear(2, 2)
COUNTER = torch.zeros(2)


def grow(self, x):
    self.seen = torch.cat([self.seen, x])
    return self.seen


def fill_at_random(_, x):
    y = x + 1
    y[:1].normal_()
    return y


def write_to_out(_, x):
    y = torch.zeros(2, 2)
    torch.lgamma(x, out=y[0])
    return y


def change_each(_, x):
    y = x + 1
    torch._foreach_add_([y], 1)
    return y


def fill_a_diagonal(_, x):
    y = torch.zeros(2, 2)
    y.diagonal().fill_(1)
    return x + y


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
@pytest.mark.parametrize(
    ("forward", "argument", "cause"),
    [
        (lambda _, x: x.add_(1), torch.ones(2), "the input 'arg0' is changed in place"),
        (lambda m, x: m.weight.mul_(x), torch.ones(2), "the parameter 'weight' is changed"),
        (lambda _, x: COUNTER.add_(x), torch.ones(2), "a tensor outside the module is changed"),
        (grow, torch.ones(2), "'seen' changes its shape"),
        (fill_at_random, torch.ones(2), "aten.normal_ is not supported"),
        (write_to_out, torch.ones(2), "aten.lgamma is not supported"),
        (change_each, torch.ones(2), "aten._foreach_add_ is not supported"),
        (fill_a_diagonal, torch.ones(2), "writing in place through aten.diagonal"),
        (
            lambda _, x: torch.cond(x[0] > 0, torch.neg, torch.abs, [x]),
            torch.ones(2),
            "torch.cond",
        ),
        (lambda m, x: setattr(m.seen, "data", x), torch.ones(2), "assigning to a tensor's .data"),
        (lambda _, x: torch.view_as_complex(x), torch.ones(2), "is of torch.complex64"),
        (lambda _, x: OUTSIDE(x), torch.ones(2), "does not belong to the module"),
        (lambda _, x: x + 1, torch.ones(2, dtype=torch.uint8), "'arg0' is of torch.uint8"),
        (lambda _, x: torch.polar(x, x).real, torch.ones(2), "aten.polar"),
        (lambda _, x: {x}, torch.ones(2), "the result holds a set"),
        (lambda _, batch: batch.x, Batch(torch.ones(2)), "an argument of type Batch"),
        (lambda _, cache: 1, transformers.DynamicCache(), "fp8c.generate"),
        (lambda m, x: x * m.absent, torch.ones(2), "'absent' is on the meta device"),
    ],
)
def test_refusals_name_their_cause(forward, argument, cause):
    attributes = {"seen": torch.ones(2), "absent": torch.ones(2, device="meta")}
    module = Function(forward, weight=nn.Parameter(torch.ones(2)), **attributes)
    assert cause in str(problems_of(module, argument))
    assert not COUNTER.any()


class Lookups(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4)

    def forward(self, ids, column, row, labels):
        x = self.table(ids)
        picked = x.gather(1, column[:, None])
        wrapped = x[row]
        return picked, wrapped, F.cross_entropy(x, labels)


def test_indices_raise_exactly_where_pytorch_does(target):
    module = Lookups()
    compiled = fp8c.compile(module, recipe="none", target=target)
    good = {"ids": [0, 4], "column": [0, 3], "row": [-2, 1], "labels": [-100, 3]}
    good = {name: torch.tensor(each) for name, each in good.items()}
    for name, values, place in [
        ("ids", (-1, 5, 2**32), "module 'table'"),
        ("column", (-1, 4), "x.gather"),
        ("row", (-3, 2), "x[row]"),
        ("labels", (-1, 4), "cross_entropy"),
    ]:
        for value in values:
            bad = good | {name: torch.tensor([0, value])}
            with pytest.raises((IndexError, RuntimeError), match="out of"):
                module(**bad)
            with pytest.raises(IndexError, match="out of range") as caught:
                compiled(**bad)
            line = int(str(caught.value).partition(f"{__file__}:")[2].split()[0])
            assert place in str(caught.value) + Path(__file__).read_text().splitlines()[line - 1]
    torch.testing.assert_close(compiled(**good), module(**good))


def test_an_index_that_needs_no_input_is_checked_at_import():
    with pytest.raises(IndexError, match=r"from 0 to 7, in module 'transformer.wpe'"):
        import_module(tiny("gpt2", n_positions=8, n_layer=1), (token_ids(1, 9),))
