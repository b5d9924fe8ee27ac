"""optimi's kernels walk each tensor's memory in order, whatever its strides."""

import torch


def _step(function, provoked, states, **options):
    """The Triton step and the library's own plain one, on a gradient that may be transposed."""
    param, grad = torch.randn(2, 8, 8)
    grad = grad.T if provoked else grad
    results = []
    for triton in (True, False):
        params, moments = [param.clone()], [[torch.ones(8, 8)] for _ in range(states)]
        step = {"step": torch.tensor(0)} if states == 2 else {}
        function(params, [grad], *moments, lr=1.0, weight_decay=0, triton=triton, **options, **step)
        results.append(moments[0][0])
    return results


def adam_with_transposed_gradient(provoked):
    from optimi.adam import adam

    return _step(adam, provoked, 2, beta1=0.9, beta2=0.99, eps=1e-6, decouple_wd=True)


def lion_with_transposed_gradient(provoked):
    from optimi.lion import lion

    return _step(lion, provoked, 1, beta1=0.9, beta2=0.5)


def sgd_with_transposed_gradient(provoked):
    from optimi.sgd import sgd

    return _step(sgd, provoked, 1, momentum=0.9, dampening=False, decouple_wd=True)
