"""Shows each fault that the survey found, without kernelvet, on a GPU or else in the interpreter.

python benchmarks/libraries/confirmations/confirm.py [PATTERN]... [--site DIR]

A confirmation is a function of one argument, `provoked`, that returns what the library gave and
what is right. The two must agree without the provocation, and differ with it.
"""

import argparse
import importlib
import inspect
import os
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

HERE = Path(__file__).parent


def use_interpreter() -> None:
    """The least that these libraries need to run with no GPU."""
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from torch.utils import _triton
    from triton.language.extra import libdevice
    from triton.runtime.autotuner import Autotuner

    def run_first_configuration(tuner, *args, **kwargs):
        return tuner.fn.run(*args, **kwargs, **tuner.configs[0].all_kwargs())

    Autotuner.run = run_first_configuration
    libdevice.rsqrt = lambda x: tl.rsqrt(x)
    torch.Tensor.is_cuda = True
    _triton.has_triton = lambda: True


def prepare(site: Path) -> None:
    sys.path.append(str(site))
    if torch.cuda.is_available():
        torch.set_default_device("cuda")
    else:
        use_interpreter()


def prepare_untuned(site: Path, cache: str) -> None:
    """With the control's tuning on disk, only the configuration that won there would run."""
    os.environ["TRITON_CACHE_DIR"] = cache
    prepare(site)


def confirmations():
    for file in sorted(HERE.glob("*_faults.py")):
        module = importlib.import_module(file.stem)
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if list(inspect.signature(function).parameters) == ["provoked"]:
                yield f"{file.stem.removesuffix('_faults')}.{name}", function


def relative_error(function, provoked: bool) -> float:
    torch.manual_seed(0)
    got, right = (tensor.detach().double() for tensor in function(provoked))
    return ((got - right).norm() / right.norm().clamp(min=1e-30)).item()


def provoke_crash(function, site: Path) -> tuple[bool, str]:
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, get_context("spawn"), prepare_untuned, [site, cache]) as process,
    ):
        error = (call := process.submit(relative_error, function, True)).exception()
    if error is None:  # the access has landed in another tensor
        return not call.result() < 0.02, f"no crash, but a relative error of {call.result():.2g}"
    if isinstance(error, BrokenProcessPool):
        return True, "the process dies"
    message = str(error).partition("\n")[0]
    return "CUDA error" in message or "Triton Error [CUDA]" in message, message


def provoke(function, control: float) -> tuple[bool, str]:
    try:
        error = relative_error(function, True)
    except getattr(function, "raises", ()) as raised:
        return True, f"raises {raised!r}"
    return not error <= 20 * max(control, 1e-6), f"relative error {error:.2g}"


def outcome(function, site: Path) -> tuple[bool, str]:
    """Whether the fault showed, and the evidence."""
    control = relative_error(function, False)
    crashes = getattr(function, "crashes", False)
    shown, evidence = provoke_crash(function, site) if crashes else provoke(function, control)
    return shown and control < 0.02, f"{evidence}; unprovoked, {control:.2g}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="part of a name")
    parser.add_argument("--site", type=Path, metavar="DIR", help="holds the libraries")
    given = parser.parse_args()
    sys.path.append(str(HERE.parent))
    site = given.site or importlib.import_module("installing").installed_site()
    prepare(site)
    chosen = [c for c in confirmations() if any(part in c[0] for part in given.patterns or [""])]
    if not chosen:
        parser.error("no confirmation has such a name")
    missed = 0
    for name, function in chosen:
        if getattr(function, "needs_gpu", False) and not torch.cuda.is_available():
            print(f"{name:55} needs a GPU")
            continue
        try:
            shown, evidence = outcome(function, site)
        except Exception as error:
            shown, evidence = False, f"the confirmation raised {error!r}"
        print(f"{name:55} {'confirmed' if shown else 'NOT SHOWN'}  {evidence}", flush=True)
        missed += not shown
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
