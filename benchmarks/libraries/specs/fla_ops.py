"""fla-core: attention, recurrences and short convolutions over [batch, time, ...] tensors.

Where `cu_seqlens` is given, the batch has one row, and the sequences are packed in it.
"""

import shared
import torch
import torch.nn.functional as F


def _sequences(draw, packable=True):
    """The first two sizes of each tensor, the number of sequences, and `cu_seqlens`."""
    count, longest = draw.size("sequences", max=16), draw.size("length", max=shared.LONGEST)
    if not (packable and draw.choice("packed", [False, True])):
        return (count, longest), count, None
    lengths = shared.lengths(draw, "lengths", count, longest)
    return (1, sum(lengths)), count, shared.cumulative(draw, lengths)


def _optional(draw, name, shape, dtype=None):
    return draw.tensor(name, shape, dtype) if draw.choice(f"has_{name}", [True, False]) else None


def _log_decay(draw, shape):
    return F.logsigmoid(draw.tensor("g", shape))


def _unit_keys(draw, shape):
    """The delta rule is stable only for keys of length 1 at most."""
    return F.normalize(draw.tensor("k", shape).float(), dim=-1).to(draw.dtype)


def _each_sequence(run, cu_seqlens, state, *series):
    """`run(state, *series)` gives outputs and the last state, for sequences of one length."""
    if cu_seqlens is None:
        return run(state, *series)
    results = [
        run(state[index : index + 1], *(x[:, span] for x in series))
        for index, span in enumerate(shared.spans(cu_seqlens))
    ]
    outputs, states = zip(*results, strict=True)
    return torch.cat(outputs, 1), torch.cat(states)


def _recurrence(step, cu_seqlens, state, values, *series):
    """`step(state, *one_token)` gives an output, shaped as a value, and the next state."""

    def run(state, values, *series):
        outputs = [values[:, :0]]
        for token in zip(*(x.to(state.dtype).unbind(1) for x in (values, *series)), strict=True):
            output, state = step(state, *token)
            outputs.append(output[:, None].to(values.dtype))
        return torch.cat(outputs, 1), state

    return _each_sequence(run, cu_seqlens, state, values, *series)


def _first_state(initial_state, cu_seqlens, like, *shape, dtype=None):
    if initial_state is not None:
        return initial_state
    count = len(like) if cu_seqlens is None else len(cu_seqlens) - 1
    return like.new_zeros(count, *shape, dtype=dtype)


def _attention_options(draw, heads):
    has_sinks = draw.choice("has_sink_bias", [False, True])
    return {
        "window_size": draw.choice("window_size", [None, 20]),
        "sink_bias": draw.tensor("sink_bias", (heads,), torch.float32) if has_sinks else None,
    }


def attention_inputs(draw):
    tokens, _, cu_seqlens = _sequences(draw)
    heads, kv_heads = shared.heads(draw)
    size, value_size = draw.choice("head_size", [64, 128, 60]), draw.choice("value_size", [64, 100])
    return {
        "q": draw.tensor("q", (*tokens, heads, size)),
        "k": draw.tensor("k", (*tokens, kv_heads, size)),
        "v": draw.tensor("v", (*tokens, kv_heads, value_size)),
        "g": _log_decay(draw, (*tokens, heads)) if draw.choice("forgets", [False, True]) else None,
        "cu_seqlens": cu_seqlens,
        **_attention_options(draw, heads),
    }


def attention(q, k, v, g, cu_seqlens, window_size, sink_bias):
    def attend(span):
        logits = shared.scores(q[:, span], k[:, span])
        if g is not None:
            decay = g[:, span].cumsum(1).transpose(1, 2)
            logits = logits + (decay[..., :, None] - decay[..., None, :])
        return shared.attended(shared.causal(logits, window_size), v[:, span], sink_bias)

    spans = [slice(None)] if cu_seqlens is None else shared.spans(cu_seqlens)
    return torch.cat([attend(span) for span in spans], 1)


def decoding_inputs(draw):
    count, longest = draw.size("sequences", max=16), draw.size("length", max=4096)
    lengths = shared.lengths(draw, "lengths", count, longest, shortest=1)
    heads, kv_heads = shared.heads(draw)
    size = draw.choice("head_size", [64, 128, 60])
    return {
        "q": draw.tensor("q", (1, count, heads, size)),
        "k": draw.tensor("k", (1, sum(lengths), kv_heads, size)),
        "v": draw.tensor("v", (1, sum(lengths), kv_heads, size)),
        "cu_seqlens": shared.cumulative(draw, lengths),
        **_attention_options(draw, heads),
    }


def decoding(q, k, v, cu_seqlens, window_size, sink_bias):
    outputs = []
    for query, span in zip(q.split(1, 1), shared.spans(cu_seqlens), strict=True):
        logits = shared.causal(shared.scores(query, k[:, span]), window_size)
        outputs.append(shared.attended(logits, v[:, span], sink_bias))
    return torch.cat(outputs, 1)


def _hgrn_inputs(draw, packable):
    tokens, count, cu_seqlens = _sequences(draw, packable)
    width = draw.size("width")
    return {
        "x": draw.tensor("x", (*tokens, width)),
        "g": _log_decay(draw, (*tokens, width)),
        "initial_state": _optional(draw, "initial_state", (count, width)),
        "output_final_state": True,
    } | ({"cu_seqlens": cu_seqlens} if packable else {})


def chunk_hgrn_inputs(draw):
    return _hgrn_inputs(draw, packable=False)


def recurrent_hgrn_inputs(draw):
    return _hgrn_inputs(draw, packable=True)


def hgrn(x, g, initial_state, output_final_state, cu_seqlens=None):
    def step(state, x, g):
        state = g.exp() * state + x
        return state, state

    state = _first_state(initial_state, cu_seqlens, x, x.shape[-1])
    return _recurrence(step, cu_seqlens, state, x, g)


def chunk_hgrn(x, g, initial_state, output_final_state):
    """Unlike the recurrent kernel, this one keeps its last state in float32."""
    y, state = hgrn(x, g, initial_state, output_final_state)
    return y, state.float()


def _linear_attention_inputs(draw):
    """All but the keys and gates."""
    tokens, count, cu_seqlens = _sequences(draw)
    heads = draw.size("heads", max=16)
    size, value_size = draw.choice("head_size", [64, 128, 60]), draw.choice("value_size", [64, 100])
    state = count, heads, size, value_size
    return {
        "q": draw.tensor("q", (*tokens, heads, size)),
        "v": draw.tensor("v", (*tokens, heads, value_size)),
        "initial_state": _optional(draw, "initial_state", state, torch.float32),
        "output_final_state": True,
        "cu_seqlens": cu_seqlens,
    }


def _linear_attention(update, q, v, initial_state, cu_seqlens, *series):
    """Each query reads a matrix of [key size, value size], after `update` has written to it."""

    def step(state, v, q, *others):
        state = update(state, v, *others)
        return _read(state, q) * q.shape[-1] ** -0.5, state

    shape = *q.shape[2:], v.shape[-1]
    state = _first_state(initial_state, cu_seqlens, q, *shape, dtype=torch.float32)
    return _recurrence(step, cu_seqlens, state, v, q, *series)


def _read(state, key):
    return (key[..., None, :] @ state).squeeze(-2)


def gla_inputs(draw):
    inputs = _linear_attention_inputs(draw)
    shape = inputs["q"].shape
    return inputs | {"k": draw.tensor("k", shape), "g": _log_decay(draw, shape)}


def gla(q, k, v, g, initial_state, output_final_state, cu_seqlens):
    def update(state, v, k, g):
        return g.exp()[..., None] * state + k[..., None] * v[..., None, :]

    return _linear_attention(update, q, v, initial_state, cu_seqlens, k, g)


def delta_rule_inputs(draw):
    inputs = _linear_attention_inputs(draw)
    shape = inputs["q"].shape
    beta = draw.tensor("beta", shape[:-1]).sigmoid()
    return inputs | {"k": _unit_keys(draw, shape), "beta": beta}


def gated_delta_rule_inputs(draw):
    inputs = delta_rule_inputs(draw)
    return inputs | {"g": _log_decay(draw, inputs["beta"].shape)}


def delta_rule(q, k, v, beta, initial_state, output_final_state, cu_seqlens, g=None):
    def update(state, v, k, beta, g=None):
        state = state if g is None else g.exp()[..., None, None] * state
        correction = beta[..., None] * (v - _read(state, k))
        return state + k[..., None] * correction[..., None, :]

    gates = [] if g is None else [g]
    return _linear_attention(update, q, v, initial_state, cu_seqlens, k, beta, *gates)


def cumsum_inputs(draw):
    tokens, _, cu_seqlens = _sequences(draw)
    features = [draw.size("width")] if draw.choice("vectors", [True, False]) else []
    return {
        "s": draw.tensor("s", (*tokens, draw.size("heads", max=16), *features)),
        "reverse": draw.choice("reverse", [False, True]),
        "cu_seqlens": cu_seqlens,
    }


def cumsum(s, reverse, cu_seqlens):
    parts = [s] if cu_seqlens is None else [s[:, span] for span in shared.spans(cu_seqlens)]
    flips = [1] if reverse else []
    return torch.cat([part.float().flip(flips).cumsum(1).flip(flips) for part in parts], 1)


def _filter(draw, shape):
    weight = draw.tensor("weight", (shape[-1], draw.choice("taps", [4, 2, 3])))
    return {
        "weight": weight,
        "bias": _optional(draw, "bias", shape[-1:]),
        "residual": _optional(draw, "residual", shape),
        "activation": draw.choice("activation", ["silu", None]),
    }


def convolution_inputs(draw):
    tokens, count, cu_seqlens = _sequences(draw)
    shape = *tokens, draw.size("width")
    inputs = {"x": draw.tensor("x", shape), **_filter(draw, shape), "cu_seqlens": cu_seqlens}
    # The state is the cache of generation; training, which takes gradients, usually has none.
    cached = draw.choice("cached", [False, True])
    state = draw.tensor("initial_state", (count, *inputs["weight"].shape)) if cached else None
    return inputs | {"initial_state": state, "output_final_state": cached}


def convolution(
    x, weight, bias, residual, activation, cu_seqlens, initial_state, output_final_state
):
    def run(state, x):
        history = torch.cat([state, x.transpose(1, 2)], -1)
        y = F.conv1d(history, weight[:, None], bias, groups=len(weight))[..., 1:]
        return y.transpose(1, 2), history[..., -weight.shape[1] :]

    state = _first_state(initial_state, cu_seqlens, x, *weight.shape)
    y, state = _each_sequence(run, cu_seqlens, state, x)
    y = F.silu(y) if activation else y
    y = y if residual is None else y + residual
    return (y, state) if output_final_state else y


def convolution_step_inputs(draw):
    shape = draw.size("sequences"), 1, draw.size("width")
    inputs = {"x": draw.tensor("x", shape), **_filter(draw, shape)}
    return inputs | {"cache": draw.tensor("cache", (shape[0], *inputs["weight"].shape))}


def convolution_step(x, weight, bias, residual, activation, cache):
    y, state = convolution(x, weight, bias, residual, activation, None, cache, True)
    return y, cache.copy_(state)


def token_shift_inputs(draw):
    tokens, _, cu_seqlens = _sequences(draw)
    return {"x": draw.tensor("x", (*tokens, draw.size("width"))), "cu_seqlens": cu_seqlens}


def token_shift(x, cu_seqlens):
    parts = [x] if cu_seqlens is None else [x[:, span] for span in shared.spans(cu_seqlens)]
    return torch.cat([F.pad(part, (0, 0, 1, 0))[:, :-1] - part for part in parts], 1)


def rotary_inputs(draw):
    tokens, _, cu_seqlens = _sequences(draw)
    size, offset = draw.choice("head_size", [64, 128, 80]), draw.choice("seqlen_offsets", [0, 5])
    pairs = size // draw.choice("elements_for_each_angle", [2, 4])
    angles = shared.angles(draw, tokens[1] + offset, pairs)
    return {
        "x": draw.tensor("x", (*tokens, draw.size("heads", max=32), size)),
        "cos": angles.cos().to(draw.dtype),
        "sin": angles.sin().to(draw.dtype),
        "interleaved": draw.choice("interleaved", [False, True]),
        "seqlen_offsets": offset,
        "cu_seqlens": cu_seqlens,
    }


def rotary(x, cos, sin, interleaved, seqlen_offsets, cu_seqlens):
    lengths = [x.shape[1]] if cu_seqlens is None else cu_seqlens.diff().tolist()
    places = torch.cat([torch.arange(n, device=x.device) for n in lengths]) + seqlen_offsets
    return shared.rotated(x, cos[places, None], sin[places, None], interleaved)


def l2norm_inputs(draw):
    return {"x": draw.tensor("x", shared.activations(draw)), "eps": 1e-6}


def l2norm(x, eps):
    return x * (x.square().sum(-1, keepdim=True) + eps).rsqrt()


def gated_rms_norm_inputs(draw):
    shape = shared.activations(draw)
    return {
        "x": draw.tensor("x", shape),
        "g": draw.tensor("g", shape),
        "weight": draw.tensor("weight", shape[-1:]),
        "bias": _optional(draw, "bias", shape[-1:]),
        "activation": draw.choice("activation", ["swish", "sigmoid"]),
        "eps": 1e-6,
    }


def gated_rms_norm(x, g, weight, bias, activation, eps):
    y = shared.rms_normed(x, eps) * weight
    y = y if bias is None else y + bias
    return y * (F.silu(g) if activation == "swish" else g.sigmoid())
