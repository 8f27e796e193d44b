"""What each of four processes checks of `fp8c.distributed` under torchrun."""

import pytest
import torch
import torch.distributed as dist

import fp8c
from fp8c import distributed as narrow

WIRES = ["f16", "bf16", "e4m3", "e5m2"]


def assert_arrived(actual, expected, wire):
    rtol = 2**-22 if wire in ("e4m3", "e5m2") else 0
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=0)


def blank(*shape):
    return torch.full(shape, torch.nan)


def of_rank(rank, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(rank))


def ranks_arrive(rank, size):
    senders = torch.arange(float(size))
    for wire in WIRES:
        before = narrow.traffic().get("all_gather", (0, 0))[1]
        outputs, joined = [blank(2, 8) for _ in range(size)], blank(2 * size, 8)
        x = torch.full((2, 8), float(rank))
        assert narrow.all_gather(outputs, x, wire=wire) is None
        narrow.all_gather_into_tensor(joined, x, wire=wire)
        for y in torch.cat(outputs), joined:
            assert_arrived(y, senders.repeat_interleave(2)[:, None].expand(-1, 8), wire)
        sent = narrow.traffic()["all_gather"][1] - before
        assert sent == 2 * (x.nbytes // 2 if "16" in wire else x.nbytes // 4 + 4)

        rows = [each + 1 for each in range(size)]
        x = torch.full((sum(rows), 3), float(rank))
        outputs, joined = [blank(rank + 1, 3) for _ in rows], blank(size * (rank + 1), 3)
        narrow.all_to_all(outputs, list(x.split(rows)), wire=wire)
        narrow.all_to_all_single(joined, x, [rank + 1] * size, rows, wire=wire)
        for y in torch.cat(outputs), joined:
            assert_arrived(y, senders.repeat_interleave(rank + 1)[:, None].expand(-1, 3), wire)

    for dtype in torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int64, torch.complex64:
        x = (9 * of_rank(rank, 5)).to(dtype)
        narrow.broadcast(x, src=2, wire=None if dtype.is_complex else "f16")
        assert x.view(torch.uint8).equal((9 * of_rank(2, 5)).to(dtype).view(torch.uint8))


def reductions(rank, size):
    terms = [of_rank(each, size, 6) for each in range(size)]
    total = sum(each.bfloat16().float() for each in terms)
    mine = blank(6)
    narrow.reduce_scatter(mine, list(terms[rank]))
    assert mine.equal(total[rank])
    narrow.reduce_scatter_tensor(mine, terms[rank], dist.ReduceOp.AVG)
    assert mine.equal(total[rank] / size)

    # In place, in a parameter that is not contiguous, which must notice the write.
    x = torch.nn.Parameter(terms[rank].clone().T)
    narrow.all_reduce(x)
    assert x.equal(total.T) and x._version > 0
    x = terms[rank].clone()
    narrow.all_reduce(x, op=dist.ReduceOp.MAX, wire="e5m2")
    assert x.equal(torch.stack(terms).amax(0)) and x._version > 0


def groups_and_async_op(rank, size):
    odd = dist.new_group([1, 3])
    x = torch.full((3,), float(rank))
    if rank % 2:
        narrow.broadcast(x, src=3, group=odd)
        narrow.all_reduce(x, group=odd)
        x += rank
        narrow.broadcast(x, group=odd, group_src=0)
        assert x.tolist() == [7] * 3
    else:
        with pytest.warns(UserWarning, match="not in the group"):
            assert narrow.all_reduce(x, group=odd, async_op=True) is None

    # Rank 0 joins only after a barrier that the others reach with their calls still pending.
    x, y = torch.ones(4), torch.ones(4)
    if rank == 0:
        dist.barrier()
    first, second = narrow.all_reduce(x, async_op=True), narrow.all_reduce(x, async_op=True)
    if rank != 0:
        assert not first.is_completed()
        dist.barrier()
    narrow.all_reduce(y)
    assert isinstance(first, dist.Work) and first.wait() and second.is_completed()
    assert second.get_future().wait()[0] is x
    assert (x.tolist(), y.tolist()) == ([size**2] * 4, [size] * 4)


def quantized_tensors(rank, size):
    def assert_same(actual, expected):
        assert actual.qdata.view(torch.uint8).equal(expected.qdata.view(torch.uint8))
        assert actual.scale.equal(expected.scale)
        assert expected.zero_point is None or actual.zero_point.equal(expected.zero_point)

    def make(seed, rows=size, format="uint4", block=(1, 4)):
        codes = (of_rank(seed, rows, 8) * 40).abs().to(torch.uint8)
        if format == "e4m3":
            scale = of_rank(seed, 1 if block[0] == -1 else rows // block[0], 1)
            return fp8c.QuantizedTensor(codes.view(torch.float8_e4m3fn), scale, None, format, block)
        return fp8c.QuantizedTensor(codes, of_rank(seed, rows, 4), codes[:, :4] % 16, format, block)

    q, outputs, joined = make(rank), [make(9) for _ in range(size)], make(9, size * size)
    before = narrow.traffic()["all_gather"][1]
    narrow.all_gather(outputs, q, wire="e5m2")
    sent = narrow.traffic()["all_gather"][1] - before
    assert sent == q.qdata.nbytes + q.scale.nbytes + q.zero_point.nbytes
    narrow.all_gather_into_tensor(joined, q, async_op=True).wait()
    exchanged = make(9)
    narrow.all_to_all_single(exchanged, q)
    for sender in range(size):
        assert_same(outputs[sender], make(sender))
        assert_same(joined[sender * size :][:size], make(sender))
        assert_same(exchanged[sender:][:1], make(sender)[rank:][:1])
    narrow.broadcast(q, src=1)
    assert_same(q, make(1))

    # A scale for each rank's whole tensor needs a block for each rank.
    q, joined = make(rank, 2, "e4m3", (-1, -1)), make(9, 2 * size, "e4m3", (2, -1))
    narrow.all_gather_into_tensor(joined, q)
    assert_same(joined[2:4], make(1, 2, "e4m3", (-1, -1)))
    narrow.all_to_all_single(joined, make(rank, 2 * size, "e4m3", (-1, -1)))
    assert_same(joined[2:4], make(1, 2 * size, "e4m3", (-1, -1))[2 * rank :][:2])
    with pytest.raises(RuntimeError, match="half-filled"):
        narrow.broadcast(fp8c.quantize(torch.ones(8 if rank else 7), "int4"), src=0)
    with pytest.raises(ValueError, match="part of a block"):
        narrow.all_gather_into_tensor(make(9, 2 * size, "e4m3", (-1, -1)), q)
    with pytest.raises(RuntimeError, match=r"rank 1 calls .*blocks of \(2, -1\)"):
        narrow.broadcast(make(0, 2, "e4m3", (2 if rank else -1, -1)), src=0)
    with pytest.raises(TypeError, match="dequantize"):
        narrow.all_reduce(q)


def errors_reach_every_rank(rank, size):
    x, is_odd = torch.ones(size, 2), rank == 2
    with pytest.raises(RuntimeError, match="rank 2 sends 4 elements to rank 0, which expects 2"):
        narrow.all_to_all_single(x, x, None, [2, 0, 1, 1] if is_odd else None)
    with pytest.raises(RuntimeError, match="rank 2 calls all_reduce of f16"):
        narrow.all_reduce(x.half() if is_odd else x, async_op=True).wait()
    for message, call in {
        "unknown wire 'int8'": lambda: narrow.all_reduce(x, wire="int8"),
        "3 tensors for 4 ranks": lambda: narrow.all_gather([x] * 3, x),
        "src=7 is not among": lambda: narrow.broadcast(x, 7),
        "SUM, AVG": lambda: narrow.all_reduce(x, dist.ReduceOp.BXOR),
        "not a list": lambda: narrow.all_reduce([x]),
        "runtime lacks": lambda: narrow.all_reduce(x.to(torch.uint16)),
        "QUInt|quantized": lambda: narrow.all_reduce(
            torch.quantize_per_tensor(x, 1, 0, torch.quint8)
        ),
    }.items():
        with pytest.raises((BufferError, RuntimeError, TypeError, ValueError), match=message):
            call() if is_odd else narrow.all_reduce(x)
    narrow.all_reduce(x)
    assert x.eq(size).all()


def check_collectives(rank, size):
    for check in (
        ranks_arrive,
        reductions,
        groups_and_async_op,
        quantized_tensors,
        errors_reach_every_rank,
    ):
        check(rank, size)
