"""Where is the allowance too tight? Judges PyTorch's own kernels on PyTorch's own samples.

    pip install expecttest
    python benchmarks/opinfo.py [--device cuda] [--samples N] [--dtype float32] [OP ...]

Each op of `OpInfo` runs in float32, float16 and bfloat16, forward and backward, and is its own
reference in float64. It also counts how often results that are off by 50 roundoffs are caught.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from kvet_workers.harness.numerics.draws import Draws
from kvet_workers.harness.numerics.mismatch import describe
from kvet_workers.harness.numerics.oracle import Key, Oracle, ReferenceCall, Results
from kvet_workers.harness.numerics.proof import Strength
from kvet_workers.harness.numerics.random_oracle import RandomOracle

DTYPES = ("float32", "float16", "bfloat16")
OFF_BY = 50


class Unfit(Exception):
    """No job could have this sample: PyTorch does not take it, or it is not of dense reals."""


def samples_of(op: Any, device: str, dtype: torch.dtype, most: int) -> list[Any]:
    torch.manual_seed(0)
    trains = op.supports_autograd and dtype in op.supported_backward_dtypes(device)
    samples = list(op.sample_inputs(device, dtype, requires_grad=trains))
    return samples[:: max(len(samples) // most, 1)][:most]


def called(op: Any, sample: Any, dtype: torch.dtype) -> tuple[Oracle, Results]:
    leaves, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    inputs = {f"input {place}": leaves[place] for place in places}

    def function(*tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(enumerate(leaves)) | dict(zip(places, tensors, strict=True))
        args, kwargs = tree_unflatten(given.values(), structure)
        # PyTorch's own tests take out what is not unique, such as an eigenvector's sign.
        returned = sample.output_process_fn_grad(op(*args, **kwargs))
        return tuple(leaf for leaf in tree_leaves(returned) if isinstance(leaf, Tensor))

    copies = {
        name: t.detach().clone().requires_grad_(t.requires_grad) for name, t in inputs.items()
    }
    trained = [name for name, tensor in copies.items() if tensor.requires_grad]
    try:
        with Draws() as draws:
            outputs = dict(enumerate(function(*copies.values())))
        tensors = [*inputs.values(), *outputs.values()]
        if any(t.is_complex() or t.layout != torch.strided for t in tensors):
            raise Unfit
        keys = {index: Key("output", f"output[{index}]") for index in outputs}
        got = {keys[index]: output.detach() for index, output in outputs.items()}
        incoming = {i: torch.randn_like(t) for i, t in outputs.items() if t.requires_grad}
        if incoming and trained:
            gradients = torch.autograd.grad(
                [outputs[index] for index in incoming],
                [copies[name] for name in trained],
                list(incoming.values()),
                materialize_grads=True,
            )
            got |= {Key("gradient", n): g for n, g in zip(trained, gradients, strict=True)}
        floats = [t.dtype for t in tensors if t.is_floating_point() and t.dtype.itemsize > 1]
        coarsest = max([dtype, *floats], key=lambda each: torch.finfo(each).eps)
        call = ReferenceCall(function, inputs, keys, incoming, trained, coarsest)
        oracle = RandomOracle(call) if draws.shapes else Oracle(call)
        exact = oracle.exact
    except Exception as error:
        raise Unfit from error
    if not any(t.numel() for t in got.values()) or any(exact[k].shape != got[k].shape for k in got):
        raise Unfit
    return oracle, got


def outcomes(oracle: Oracle, got: Results) -> Iterator[tuple[str, str]]:
    try:
        if misses := oracle.misses(got):
            is_finite = misses[0].got[misses[0].wrong].isfinite().all()
            yield "blamed" if is_finite else "blamed for inf or NaN", describe(misses).message
            return
        is_hidden = any(proof.strength == Strength.HIDDEN for proof in oracle.proofs.values())
        yield "passed unjudged" if is_hidden else "passed", ""
        key, output = next(iter(got.items()))
        proof = oracle.proofs.get(key)
        if output.is_floating_point() and proof and proof.strength >= Strength.HIDDEN:
            off = output.double() * (1 + OFF_BY * oracle.roundoff)
            yield "off and caught" if oracle.misses({key: off}) else "off and passed", ""
    except Exception as error:
        yield "raised", f"{type(error).__name__}: {error}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="all of them, if none is named")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", action="append", choices=DTYPES)
    parser.add_argument("--samples", type=int, default=6, help="of each op in each dtype")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts: dict[str, Counter[str]] = {name: Counter() for name in options.dtype or DTYPES}
    judged, blamed = set(), set()
    for op in op_db:
        if op.has_nondeterministic_output or (options.ops and op.full_name not in options.ops):
            continue
        for name, count in counts.items():
            if (dtype := getattr(torch, name)) not in op.supported_dtypes(options.device):
                continue
            for index, sample in enumerate(samples_of(op, options.device, dtype, options.samples)):
                try:
                    oracle, got = called(op, sample, dtype)
                except Unfit:
                    count["unfit"] += 1
                    continue
                judged.add(op.full_name)
                for outcome, words in outcomes(oracle, got):
                    count[outcome] += 1
                    if words:
                        blamed.add(op.full_name)
                        print(
                            f"{op.full_name} {name} #{index} {outcome}: {words[:300]}", flush=True
                        )
    for name, count in counts.items():
        print(f"{name}: {', '.join(f'{n} {outcome}' for outcome, n in sorted(count.items()))}")
    print(f"{len(judged) - len(blamed)} of {len(judged)} ops pass on every sample")


if __name__ == "__main__":
    main()
