"""Arrays as users really have them."""

import threading
import tracemalloc

import numpy as np
import pytest
import torch

import halfwise
from halfwise import ops
from support.numerics import FLOATS, assert_same_bits, bfloat16, normal

ONES = np.ones(6, np.float32)
OPERATORS = {
    "cast": lambda x, **out: ops.cast(x, np.float32, **out),
    "activation": ops.tanh,
    "gradient": lambda x, **out: ops.tanh_backward(x, x, **out),
    "binary": lambda x, **out: ops.multiply(x, x, **out),
    "batch_norm": lambda x, **out: ops.batch_norm(x, np.arange(6.0), ONES, ONES, ONES, **out),
}


def unaligned(x):
    moved = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    moved[...] = x
    return moved


def read_only(x):
    x.flags.writeable = False
    return x


# Each gives the same values in other memory.
WRITABLE = {
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "channels_last": lambda x: x.transpose(0, 2, 1).copy().transpose(0, 2, 1),
    "byte_swapped": lambda x: x.byteswap().view(x.dtype.newbyteorder()),
    "unaligned": unaligned,
}
READABLE = WRITABLE | {"read_only": read_only}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("operator", OPERATORS)
def test_any_layout_in_and_out(operator, dtype):
    call, x = OPERATORS[operator], normal((4, 6, 5), dtype)
    expected = call(x)
    for rearrange in READABLE.values():
        assert_same_bits(call(rearrange(x.copy())), expected)
        for rearrange_out in WRITABLE.values():
            out = rearrange_out(np.zeros_like(expected))
            assert call(rearrange(x.copy()), out=out) is out
            assert_same_bits(out.astype(expected.dtype), expected)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("shift", [-7, -1, 0, 1, 7])
def test_out_may_overlap_the_input(operator, shift):
    memory = normal(120_020, np.float32)
    x, out = (memory[start : start + 120_000].reshape(-1, 6, 5) for start in (10, 10 + shift))
    expected = OPERATORS[operator](x)
    assert_same_bits(OPERATORS[operator](x, out=out), expected)


def test_out_may_be_the_same_memory_seen_otherwise():
    x = normal((300, 300), np.float16)
    expected = ops.tanh(x)
    assert_same_bits(ops.tanh(x, out=x.T), expected)
    expected = ops.cast(x, bfloat16)
    assert_same_bits(ops.cast(x, bfloat16, out=x.view(bfloat16)), expected)


@pytest.mark.parametrize("operator", ["cast", "activation", "gradient", "binary"])
def test_empty_and_zero_dimensional_arrays(operator):
    call = OPERATORS[operator]
    assert call(np.empty((2, 0, 3), np.float16)).shape == (2, 0, 3)
    expected = call(np.array([0.5], np.float16)).reshape(())
    assert_same_bits(call(np.array(0.5, np.float16)), expected)
    assert_same_bits(call(np.float16(0.5), out=np.zeros_like(expected)), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("form", [torch.contiguous_format, torch.channels_last])
def test_dlpack_tensors(form, dtype):
    x = torch.randn(2, 3, 4, 5).to(dtype, memory_format=form)
    expected = x.relu()
    np.testing.assert_array_equal(ops.relu(x).astype(np.float32), expected.float())
    assert ops.relu(x[:0]).shape == (0, 3, 4, 5)
    assert ops.relu(x, out=x) is x
    assert torch.equal(x, expected)


def test_a_tensor_from_before_dlpack_had_versions():
    class Old:
        def __dlpack__(self, stream=None):
            return torch.tensor([-1, 2], dtype=torch.bfloat16).__dlpack__()

    assert_same_bits(ops.relu(Old()), np.array([0, 2], bfloat16))


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("layout", [np.ascontiguousarray, WRITABLE["fortran"], WRITABLE["channels_last"]])
def test_contiguous_arrays_are_not_copied(operator, layout):
    x = layout(normal((100, 6, 500), np.float16))
    out = OPERATORS[operator](x)
    tracemalloc.start()
    OPERATORS[operator](x, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.parametrize("operator", OPERATORS)
def test_refusals(operator):
    call, x = OPERATORS[operator], np.ones((2, 6), np.float32)
    for bad in (
        x.astype(np.complex64),
        x.astype(object),
        x.astype(str),
        None,
        np.ma.array(x),
        torch.ones(2, 6, requires_grad=True),
    ):
        with pytest.raises(TypeError):
            call(bad)
    with pytest.raises(TypeError, match="out is float16, but must be float32"):
        call(x, out=x.astype(np.float16))
    with pytest.raises(TypeError, match="out is a list"):
        call(x, out=x.tolist())
    with pytest.raises(ValueError, match=r"out has shape \[6, 2\], but must have \[2, 6\]"):
        call(x, out=np.ones((6, 2), np.float32))
    with pytest.raises(ValueError, match="out is read-only"):
        call(x, out=read_only(x.copy()))


@pytest.mark.parametrize("count", [0, -1, 10**6, 10**30])
def test_an_impossible_thread_count_is_refused(count):
    with pytest.raises(ValueError, match=f"the thread count is {count},"):
        halfwise.set_num_threads(count)


def test_python_threads_share_the_pool():
    inputs = [normal(200_000, np.float16, seed=seed) for seed in range(4)]
    expected = [ops.gelu(x) for x in inputs]
    threads = [threading.Thread(target=ops.gelu, args=(x,), kwargs={"out": x}) for x in inputs]
    for thread in threads:
        thread.start()
    for thread, x, y in zip(threads, inputs, expected, strict=True):
        thread.join()
        assert_same_bits(x, y)


class Sigmoids(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return ops.sigmoid(normal(300_000, np.float16, seed=index))


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_works_in_a_forked_data_loader():
    halfwise.set_num_threads(2)
    expected = [Sigmoids()[index] for index in range(4)]  # starts the threads that the children will lack
    loader = torch.utils.data.DataLoader(
        Sigmoids(), None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    np.testing.assert_array_equal([batch.numpy() for batch in loader], expected)
