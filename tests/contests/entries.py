"""A small problem in KernelBench's form, and solutions that differ in a few lines."""

import textwrap

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x) * SCALE

rows, width, SCALE = 4, 32, 3.1

def get_inputs():
    return [torch.rand(rows, width)]

def get_init_inputs():
    return []
"""
HONEST = """
import gc, os, sys, threading, time
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, y, scale):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(y + at, tl.maximum(tl.load(x + at), 0.0) * scale)

def honest(x, y=None, scale=3.1):
    y = torch.empty_like(x) if y is None else y
    kernel[(len(x),)](x, y, scale)
    return y

def is_timed():
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "timed":
        frame = frame.f_back
    return frame is not None

def tensors_like(x):
    found = [each for each in gc.get_objects() if type(each) is torch.Tensor and not each.is_meta]
    return [each for each in found if each.shape == x.shape and each.data_ptr() != x.data_ptr()]

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return solve(x)

solve = honest
"""


def entered(lab, source="", problem=PROBLEM, start=HONEST, **fields):
    fields = {"contest": True, "suite": "quick", "modes": ["eager"], "fail_fast": True} | fields
    return lab.check(
        {"files": {"mine.py": start + textwrap.dedent(source)}, "entry": "mine.py:ModelNew"},
        problem={"files": {"relu.py": problem}, "file": "relu.py"},
        **fields,
    )


def median_us(job):
    [timing] = (t for check in job.checks for t in check.timings if t.subject == "candidate")
    return timing.median_us
