"""optimi's kernels walk each tensor's memory in order, whatever its strides."""

import torch


def _step(function, states, lay_out, provoked, **options):
    """The Triton step and the library's own plain one, on a gradient that may be strided."""
    param, grad = torch.randn(2, 8, 8)
    grad = lay_out(grad) if provoked else grad
    results = []
    for triton in (True, False):
        params, moments = [param.clone()], [[torch.ones(8, 8)] for _ in range(states)]
        step = {"step": torch.tensor(0)} if states == 2 else {}
        function(params, [grad], *moments, lr=1.0, weight_decay=0, triton=triton, **options, **step)
        results.append(moments[0][0])
    return results


def _adam(lay_out, provoked):
    from optimi.adam import adam

    return _step(adam, 2, lay_out, provoked, beta1=0.9, beta2=0.99, eps=1e-6, decouple_wd=True)


def _lion(lay_out, provoked):
    from optimi.lion import lion

    return _step(lion, 1, lay_out, provoked, beta1=0.9, beta2=0.5)


def _sgd(lay_out, provoked):
    from optimi.sgd import sgd

    return _step(sgd, 1, lay_out, provoked, momentum=0.9, dampening=False, decouple_wd=True)


def _sliced(x):
    return torch.stack([x, torch.zeros_like(x)], -1)[..., 0]


def adam_with_transposed_gradient(provoked):
    return _adam(torch.t, provoked)


def adam_with_sliced_gradient(provoked):
    return _adam(_sliced, provoked)


def lion_with_transposed_gradient(provoked):
    return _lion(torch.t, provoked)


def lion_with_sliced_gradient(provoked):
    return _lion(_sliced, provoked)


def sgd_with_transposed_gradient(provoked):
    return _sgd(torch.t, provoked)


def sgd_with_sliced_gradient(provoked):
    return _sgd(_sliced, provoked)
