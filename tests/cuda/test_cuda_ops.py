"""`halfwise.ops` on CUDA tensors gives what it gives on arrays."""

import ctypes
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch

import halfwise
from halfwise import ops
from support.models import assert_same, normal
from tensors import OnGpu, relabelled


def assert_like_cpu(function, *arguments, tolerance=0.0, **options):
    def moved(value):
        return OnGpu(value) if isinstance(value, np.ndarray) else value

    expected = function(*arguments, **options)
    actual = function(*map(moved, arguments), **{name: moved(value) for name, value in options.items()})
    if not isinstance(expected, tuple | list):
        actual, expected = [actual], [expected]
    assert_same([tensor.array for tensor in actual], list(expected), tolerance, tolerance)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3), (np.float32, 1e-5)]
)
def test_every_kind_of_operator(dtype, tolerance):
    x, dy = normal(3, 5, 8, dtype=dtype), normal(8, 5, 3, dtype=dtype).T
    scale, bias, mean, var = np.abs(normal(4, 5))
    assert_like_cpu(ops.cast, dy, np.int8, saturate=True)
    assert_like_cpu(ops.amp_cast, x, np.float16)
    assert_like_cpu(ops.amp_multicast, x, normal(2), np.arange(3))
    assert_like_cpu(ops.add, x, normal(5, 1))
    assert_like_cpu(ops.divide, 0.1, x)
    assert_like_cpu(ops.divide, x, 65536.0)
    assert_like_cpu(ops.less, x, dy)
    assert_like_cpu(ops.relu, normal(0, 3, dtype=dtype))
    assert_like_cpu(ops.gelu, dy, approximate="tanh", tolerance=tolerance)
    assert_like_cpu(ops.leaky_relu_backward, dy, x, negative_slope=0.3)
    assert_like_cpu(
        ops.batch_norm, dy, scale.astype(dtype), bias, mean, var, activation="relu", tolerance=tolerance
    )
    assert_like_cpu(ops.batch_norm_train, x, scale, bias, axis=-2, tolerance=tolerance)
    assert_like_cpu(ops.batch_norm_train, x[:0], scale, bias)
    assert_like_cpu(ops.batch_norm_backward, dy, x, scale, mean, var, training=False, tolerance=tolerance)
    assert_like_cpu(
        ops.batch_norm_backward, dy, x, scale, mean, var, activation="relu", bias=bias, tolerance=tolerance
    )


def test_running_statistics_and_outputs_are_updated_in_place():
    x, parameters = normal(4, 6, 6, 3).transpose(0, 3, 1, 2), normal(2, 3)
    running, expected = np.ones((3, 2), np.float32), np.ones((2, 3), np.float32)
    y = ops.batch_norm_train(x, *parameters, running_mean=expected[0], running_var=expected[1])[0]
    tensor, (mean, var) = OnGpu(x), map(OnGpu, running.T)
    assert (
        ops.batch_norm_train(tensor, *map(OnGpu, parameters), running_mean=mean, running_var=var, out=tensor)[
            0
        ]
        is tensor
    )
    assert_same([x, running.T], [y, expected])


def test_wrong_arguments_are_named():
    x, three = OnGpu(normal(2, 3)), OnGpu(normal(3))
    with pytest.raises(TypeError, match="b must be a CUDA tensor"):
        ops.add(x, normal(3))
    with pytest.raises(TypeError, match="out is float32, but must be float16"):
        ops.cast(x, np.float16, out=x)
    with pytest.raises(ValueError, match=r"out has shape \[3\], but must have \[2, 3\]"):
        ops.relu(x, out=three)
    with pytest.raises(ValueError, match=r"var has shape \[2, 3\], but must have \[3\]"):
        ops.batch_norm(x, three, three, three, x)
    with pytest.raises(TypeError, match="x is int64"):
        ops.relu(OnGpu(np.arange(3)))
    with pytest.raises(TypeError, match="no type"):
        ops.relu(OnGpu(np.zeros(3, np.complex64)))
    with pytest.raises(Exception, match="a tensor is on cuda:1, but the work is on cuda:0"):
        ops.add(x, OnGpu(normal(3), device=1))


class TorchOnGpu(torch.Tensor):
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        assert stream == -1
        return relabelled(self.as_subclass(torch.Tensor).__dlpack__())


@pytest.fixture
def driver(device_folder):
    ops.relu(OnGpu(normal(1)))
    driver, context = ctypes.CDLL(device_folder / "device.so"), ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    yield driver
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))


@pytest.fixture
def torch_stream(driver, monkeypatch):
    stream = ctypes.c_void_p()
    driver.cuStreamCreate(ctypes.byref(stream), 1)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=stream.value))
    return stream


def test_work_on_a_torch_tensor_is_queued_on_its_current_stream(driver, torch_stream):
    plain = torch.randn(2, 8, 3, 3).bfloat16().contiguous(memory_format=torch.channels_last)
    x = plain.as_subclass(TorchOnGpu)
    y, sums = ops.relu(x), ops.add(x[0, :, :1, :1], x)
    y.fill_(-1)  # The work has not run yet, or this would undo it.
    driver.cuStreamSynchronize(torch_stream)
    assert y.stride() == x.stride()
    assert torch.equal(y, plain.relu())
    assert torch.equal(sums, plain[0, :, :1, :1] + plain)


def test_a_negated_view_is_read_for_its_values_and_a_write_is_announced(driver, torch_stream, monkeypatch):
    x, out, copies = torch.randn(4), torch.zeros(4).as_subclass(TorchOnGpu), []
    # PyTorch's CPU memory, unlike its GPU's, does not outlast the work that is queued on it.
    monkeypatch.setattr(TorchOnGpu, "clone", lambda it: copies.append(torch.Tensor.clone(it)) or copies[-1])
    version = out._version
    ops.relu(torch._neg_view(x).as_subclass(TorchOnGpu), out=out)
    driver.cuStreamSynchronize(torch_stream)
    assert torch.equal(out, (-x).relu())
    assert out._version > version


@pytest.mark.usefixtures("torch_stream")
def test_work_on_another_librarys_tensor_too_is_waited_for():
    class OnAnyStream(OnGpu):
        def __dlpack__(self, *, stream):
            return super().__dlpack__(stream=1)

    out = np.zeros(3, np.float32)
    ops.relu(torch.ones(3).as_subclass(TorchOnGpu), out=OnAnyStream(out))
    assert out.tolist() == [1, 1, 1]


def test_an_operator_with_working_memory_is_not_captured(driver, torch_stream):
    x, parameter = (torch.ones(*shape).as_subclass(TorchOnGpu) for shape in [(2, 3), (3,)])
    # PyTorch's CPU memory, unlike its GPU's, does not outlast the work that is queued on it.
    results = ops.batch_norm_train(x, parameter, parameter)
    driver.cuStreamSynchronize(torch_stream)
    assert [result.sum() for result in results] == [6, 3, 0]
    driver.cuStreamBeginCapture_v2(torch_stream, 1)
    with pytest.raises(halfwise.DeviceError, match="cannot be captured"):
        ops.batch_norm_train(x, parameter, parameter)
    driver.cuStreamEndCapture(torch_stream, ctypes.byref(ctypes.c_void_p()))


def test_a_plain_torch_tensor_is_shared_directly(driver, torch_stream, monkeypatch):
    export = torch.utils.dlpack.to_dlpack
    monkeypatch.setattr("halfwise._pytorch.is_cuda_tensor", lambda it: type(it) is torch.Tensor)
    monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", lambda it: relabelled(export(it)))
    x = torch.randn(5, 6).bfloat16()[:, ::2]
    y, wide = ops.relu(x), ops.cast(x, torch.float32)
    driver.cuStreamSynchronize(torch_stream)
    assert torch.equal(y, x.relu())
    assert torch.equal(wide, x.float())
    with pytest.raises(TypeError, match="require gradient"):
        ops.relu(torch.ones(3, requires_grad=True))
