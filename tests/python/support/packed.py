"""Layers whose weights have a few bits each."""

import numpy as np

from support.models import node, normal


def packed(codes, bits):
    """Pack the last axis, low bits first, with zeros to fill the last byte."""
    each = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)])
    return (codes.reshape(*codes.shape[:-1], -1, each) << bits * np.arange(each)).sum(-1).astype(np.uint8)


def layer(depth, columns, bits=4, block=32, zeros=None, bias=False, shuffled=False, dtype=np.float32):
    """Return a MatMulNBits node of x, its constants, and a function that computes it in float64."""
    random, blocks = np.random.default_rng([depth, columns]), -(-depth // block)
    codes = random.integers(0, 2**bits, (columns, blocks * block))
    constants = {"b": packed(codes, bits).reshape(columns, blocks, -1)}
    constants["s"] = (random.normal(size=(columns, blocks)) / 2**bits).astype(dtype)
    points = np.full((columns, blocks), 2 ** (bits - 1))
    if zeros == "packed":
        points = random.integers(0, 2**bits, points.shape)
        constants["z"] = packed(points, bits)
    elif zeros == "float":
        constants["z"] = points = random.uniform(0, 2**bits, points.shape).astype(dtype)
    groups = np.arange(depth, dtype=np.int32) // block
    if shuffled:
        constants["g"] = groups = random.permutation(groups)
    if bias:
        constants["c"] = normal(columns, dtype=dtype)
    weights = (codes[:, :depth] - points[:, groups].astype(np.float64)) * constants["s"][:, groups]
    inputs = " ".join(name if name in constants else "_" for name in "bszgc").rstrip(" _")
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    product = node("MatMulNBits", f"x {inputs}", domain="com.microsoft", **sizes)
    return product, constants, lambda x: x.astype(np.float64) @ weights.T + constants.get("c", 0)
