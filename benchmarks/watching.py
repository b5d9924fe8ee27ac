"""A small transformer's training step: plain, under `kvet run`, and under compute-sanitizer.

python benchmarks/watching.py [--site DIR]

Its norms, activation and loss are Liger-Kernel's, from the survey's libraries.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from kvet_workers.sanitizer import tool as sanitizer

LAYERS, WIDTH, HEADS, WORDS, BATCH, LENGTH = 6, 512, 8, 8192, 16, 512
WARM_UP, STEPS = 3, 15


class Block(nn.Module):
    def __init__(self, liger) -> None:
        super().__init__()
        self.norms = nn.ModuleList(liger.LigerRMSNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.gate, self.up = (nn.Linear(WIDTH, 4 * WIDTH) for _ in range(2))
        self.down, self.swiglu = nn.Linear(4 * WIDTH, WIDTH), liger.functional.liger_swiglu

    def forward(self, x):
        heads = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.norms[1](x)
        return x + self.down(self.swiglu(self.gate(normed), self.up(normed)))


def train() -> None:
    import liger_kernel.transformers.functional
    from liger_kernel import transformers as liger

    blocks = (Block(liger) for _ in range(LAYERS))
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS))
    model.to("cuda", torch.bfloat16)
    optimizer, loss = (
        torch.optim.AdamW(model.parameters()),
        liger_kernel.transformers.LigerCrossEntropyLoss(),
    )
    times = []
    for _ in range(WARM_UP + STEPS):
        words = torch.randint(WORDS, (BATCH, LENGTH), device="cuda")
        start = time.perf_counter()
        loss(model(words).flatten(0, 1), words.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print("step", statistics.median(times[WARM_UP:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--site", type=Path, metavar="DIR", help="holds the libraries")
    parser.add_argument("--train", action="store_true", help="be the program that is timed")
    given = parser.parse_args()
    sys.path.append(str(Path(__file__).with_name("libraries")))
    from installing import installed_site

    sys.path.append(str(site := given.site or installed_site()))
    if given.train:
        return train()
    program = [__file__, "--train", "--site", str(site)]
    ways = {
        "plain": ([sys.executable], {}),
        "`kvet run`": ([sys.executable, "-m", "kvet", "run"], {}),
    }
    if tool := sanitizer.find():
        ways["memcheck"] = (
            [*sanitizer.command(tool, "memcheck"), sys.executable],
            sanitizer.ENVIRONMENT,
        )
    steps = {}
    for way, (command, env) in ways.items():
        printed = subprocess.check_output([*command, *program], env=os.environ | env, text=True)
        steps[way] = float(printed.partition("step ")[2].split()[0])
        print(f"| {way} | {steps[way] * 1e3:.1f} ms | {steps[way] / steps['plain']:.2f}x |")
    return None


if __name__ == "__main__":
    main()
