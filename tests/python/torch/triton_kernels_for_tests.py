"""Triton needs a kernel's source and its names at the top of a module."""

import triton
import triton.language as tl


@triton.jit
def count_values(values, counts, stride, width: tl.constexpr):
    found = tl.load(values + tl.program_id(0) * stride + tl.arange(0, width))
    tl.atomic_add(counts + found, 1)
