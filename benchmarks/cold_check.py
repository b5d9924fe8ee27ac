"""What one eager check is without a lab: start Python, call the op, and compare it in float64."""

import torch

import kvet_kernels
from kvet_kernels import references

device = "cuda" if torch.cuda.is_available() else "cpu"
tensors = [
    torch.randn(shape, device=device).bfloat16() for shape in ((2, 3, 257), (257,), (2, 3, 257))
]


def results(function, x, weight, dy):
    y = function(x.requires_grad_(), weight.requires_grad_())
    return y, *torch.autograd.grad(y, (x, weight), dy)


exact = results(references.rms_norm, *(tensor.double() for tensor in tensors))
for got, wanted in zip(results(kvet_kernels.rms_norm, *tensors), exact, strict=True):
    assert (got - wanted).norm() < 2**-6 * wanted.norm()
