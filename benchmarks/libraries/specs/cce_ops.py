"""Cut Cross-Entropy: a classifier and its loss, with no logits in memory."""

import shared


def linear_cross_entropy_inputs(draw):
    batch, width, classes = draw.size("batch", max=8), draw.size("width"), draw.size("classes")
    shift = draw.choice("shift", [False, True])
    length = draw.size("length") + shift
    return {
        "e": draw.tensor("e", (batch, length, width)),
        "c": draw.tensor("c", (classes, width)),
        "targets": shared.targets(draw, batch * length, classes).view(batch, length),
        "softcap": draw.choice("softcap", [None, 30.0]),
        "reduction": draw.choice("reduction", ["mean", "sum", "none"]),
        "shift": shift,
        # With a threshold, the library leaves out gradients that it takes to be below rounding.
        "filter_eps": draw.choice("filter_eps", [None, "high"]),
    }


def linear_cross_entropy(e, c, targets, softcap, reduction, shift, filter_eps):
    if shift:
        e, targets = e[:, :-1], targets[:, 1:]
    logits = (e @ c.T).float().flatten(0, 1)
    loss = shared.cross_entropy(logits, targets.flatten(), reduction, softcap)
    return loss.view(targets.shape) if reduction == "none" else loss
