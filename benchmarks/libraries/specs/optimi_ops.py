"""optimi: optimizers' steps, over lists of parameters. Each writes its arguments."""

import torch


def _step_inputs(draw):
    rows, columns = draw.size("rows"), draw.size("columns")
    shapes = {"weight": (rows, columns), "bias": (rows,)}

    def each(name):
        return [draw.tensor(f"{part}_{name}", shape, grad=False) for part, shape in shapes.items()]

    inputs = {
        "params": each("param"),
        "grads": each("grad"),
        "exp_avgs": each("exp_avg"),
        "lr": draw.choice("lr", [0.1, 1e-3]),  # the greater shows in bfloat16 too
        "weight_decay": draw.choice("weight_decay", [0.1, 0.0]),
        "triton": True,
    }
    return inputs, each


def adam_inputs(draw):
    inputs, each = _step_inputs(draw)
    return inputs | {
        "exp_avg_sqs": [root.square() for root in each("deviation")],
        "beta1": 0.9,
        "beta2": 0.99,
        "eps": 1e-6,
        "step": torch.tensor(draw.choice("steps_taken", [3, 0, 1000]), dtype=torch.int32),
        "decouple_wd": draw.choice("decouple_wd", [True, False]),
    }


def adam(
    params,
    grads,
    exp_avgs,
    exp_avg_sqs,
    lr,
    weight_decay,
    beta1,
    beta2,
    eps,
    step,
    decouple_wd,
    triton,
):
    """The averages are stored with their bias already corrected."""
    count = int(step.add_(1))
    share1, share2 = ((1 - beta) / (1 - beta**count) for beta in (beta1, beta2))
    for param, grad, mean, square in zip(params, grads, exp_avgs, exp_avg_sqs, strict=True):
        decayed, grad = _decayed(param, grad, lr, weight_decay, decouple_wd)
        mean.copy_((1 - share1) * mean + share1 * grad)
        square.copy_((1 - share2) * square + share2 * grad.square())
        param.copy_(decayed - lr * mean / (square.sqrt() + eps))


def sgd_inputs(draw):
    return _step_inputs(draw)[0] | {
        "momentum": draw.choice("momentum", [0.9, 0.0]),
        "dampening": draw.choice("dampening", [False, True]),
        "decouple_wd": draw.choice("decouple_wd", [True, False]),
    }


def sgd(params, grads, exp_avgs, lr, weight_decay, momentum, dampening, decouple_wd, triton):
    for param, grad, mean in zip(params, grads, exp_avgs, strict=True):
        decayed, grad = _decayed(param, grad, lr, weight_decay, decouple_wd)
        if momentum:
            grad = mean.copy_(momentum * mean + (1 - momentum if dampening else 1) * grad)
        param.copy_(decayed - lr * grad)


def lion_inputs(draw):
    return _step_inputs(draw)[0] | {"beta1": 0.9, "beta2": 0.99}


def lion(params, grads, exp_avgs, lr, weight_decay, beta1, beta2, triton):
    for param, grad, mean in zip(params, grads, exp_avgs, strict=True):
        direction = (beta1 * mean + (1 - beta1) * grad).sign()
        param.copy_(param * (1 - lr * weight_decay) - lr * direction)
        mean.copy_(beta2 * mean + (1 - beta2) * grad)


def _decayed(param, grad, lr, weight_decay, decoupled):
    if decoupled:
        return param * (1 - lr * weight_decay), grad
    return param, grad + weight_decay * param
