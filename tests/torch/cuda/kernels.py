"""Stands in for the kernels of PyTorch that the tests need, since the stand-in runtime can run none.

Copies between CUDA tensors stay asynchronous, and can be captured. Arithmetic waits for the current stream, and for no
other, and is then done on the CPU.
"""

import functools
import itertools
import warnings

import torch
from torch.utils._pytree import tree_map_only

ARITHMETIC = """
    add.Tensor add_.Tensor addmm cat div.Tensor div.out div_.Tensor fill_.Scalar mm mse_loss mse_loss_backward
    mul.Tensor mul.out sum.dim_IntList tanh tanh_backward
"""
library = torch.library.Library("aten", "IMPL")
copy_bytes = torch.library.get_kernel("aten::copy_", "CUDA").call_boxed


def copy(keys, to, source, non_blocking=False):
    if to.dtype == source.dtype and to.shape == source.shape and to.is_contiguous() and source.is_contiguous():
        return copy_bytes(keys, to, source, non_blocking)
    if source.is_cpu:
        return to.copy_(source.to(to.dtype).expand_as(to).contiguous().to(to.device))
    if to.is_cpu or to.dtype != source.dtype:
        return to.copy_(source.contiguous().cpu())
    source = source.expand_as(to)
    for index in itertools.product(*map(range, to.shape)):
        copy_bytes(keys, to[index], source[index], non_blocking)
    return to


def compute(operator, *arguments, **options):
    originals = {}

    def to_host(tensor):
        twin = tensor.detach().cpu()
        originals[id(twin)] = tensor, twin
        return twin

    host_arguments, host_options = tree_map_only(torch.Tensor, to_host, (arguments, options))
    result = operator(*host_arguments, **host_options)
    return originals[id(result)][0].copy_(result) if id(result) in originals else result.cuda()


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # that it replaces PyTorch's own
    library.impl("copy_", copy, "CUDA", with_keyset=True)
    for full_name in ARITHMETIC.split():
        name, _, overload = full_name.partition(".")
        operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        library.impl(full_name, functools.partial(compute, operator), "CUDA")
