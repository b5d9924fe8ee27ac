"""Takes from each token the mean of its sequence."""


def inputs(draw):
    # A descriptor's rows must start at multiples of 16 bytes.
    width = draw.size("width", min=8, max=64, multiple_of=8)
    shape = (draw.size("batch", max=6), draw.size("length", max=100), width)
    return {"x": draw.tensor("x", shape, grad=False)}


def reference(x):
    return x - x.mean(1, keepdim=True)
