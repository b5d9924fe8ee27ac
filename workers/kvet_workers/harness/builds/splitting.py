"""Cuts a .cu file in two, so that nvcc never reads PyTorch's headers.

The device's half keeps the kernels. The host's half declares them, and launches them as nvcc's own
code does. Where this misreads a file, a half does not compile or link, and the file is built whole.
What would compile, but mean something else, is refused here.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kvet_schemas.cuda_source import INCLUDE, LAUNCH

_LITERALS = re.compile(
    r"//(?:\\\n|[^\n])*|/\*.*?\*/"
    r'|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"'
    r"|(?<!\w)'(?:\\.|[^'\\\n])*'",
    re.DOTALL,
)
_DIRECTIVE = re.compile(r"#(?:\\\n|[^\n])*")
_SCOPE = re.compile(r"(?:inline\s+)?namespace\b[\w\s:]*\{|extern\s*\"\s*\"\s*\{|\}")
_OF_PYTORCH = re.compile(
    r"\b(?:torch|at|c10|py|pybind11)::(?!Half\b|BFloat16\b)|\bnamespace\b[\w\s=]*\b(?:torch|at|c10)\b"
)
_ITS_HEADERS = ("torch/", "ATen/", "c10/", "pybind11/", "Python.h")
_ON_DEVICE = re.compile(r"\b__(?:global|device|constant|managed|shared)__\b")
_TYPE = re.compile(
    r"(?:template\s*<.*?>\s*)?(?:typedef|using|struct|class|enum|union)\b", re.DOTALL
)
_FIRST_INCLUDES = re.compile(r"(?:#\s*include\s*<[^>]*>.*\n)*")
_CONSTANT = re.compile(r"\bconst(?:expr)?\b")

# What PyTorch's headers would have brought along, by the words that need it.
_DEVICE_HEADERS = {
    r"": "cfloat climits cmath cstdint cstdio",
    r"\bstd\b": "algorithm limits type_traits",
    r"(?i)half": "cuda_fp16.h",
    r"(?i)bfloat": "cuda_bf16.h",
    r"::(Half|BFloat16)\b|\bC10_(?!CUDA)": "c10/util/Half.h c10/util/BFloat16.h",
}
# What nvcc adds to a host's code.
_HOST_PRELUDE = """#include <math.h>
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#define __launch_bounds__(...)
extern "C" unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, cudaStream_t = 0);
""" + "".join(
    f"static inline {kind} {name}({kind} a, {kind} b) {{ return a {test} b ? a : b; }}\n"
    for name, test in (("min", "<"), ("max", ">"))
    for kind in ("int", "unsigned", "long", "unsigned long", "long long")
)


class Unsplittable(Exception):
    pass


class Halves(NamedTuple):
    host: str  # it has no line numbers, so an edit of a kernel's body leaves it as it was
    device: str
    kernels: set[str]


def masked(text: str) -> str:
    """With blanks inside comments and literals. A line that begins inside one begins with `_`."""

    def blank(found: re.Match[str]) -> str:
        inside = re.sub(r"(?<=\n) ", "_", re.sub(r"[^\n]", " ", found[0]))
        return f'"{inside[1:-1]}"' if found[0].endswith('"') and found[0][0] != "/" else inside

    return _LITERALS.sub(blank, text)


def split(text: str) -> Halves:
    code = re.sub(r"(?m)^_(?= |$)", " ", masked(text))
    host, device, kernels, end = [], [], set(), 0
    for start, stop in _items(code):
        item, own = text[start:stop], code[start:stop]
        head = own.partition("{")[0]
        if "__global__" in head:
            kernels |= set(re.findall(r"(\w+)\s*\(", head))
            item = re.sub(r"\bstatic\b", " " * 6, item[: len(head)]) + item[len(head) :]
        elif re.fullmatch(r"namespace\s*\{", own):  # the halves must share what is in it
            item = item.replace("namespace", "inline namespace unnamed", 1)
        on_host, on_device = _shares(item, own, head)
        host.append(on_host)
        device += [text[end:start], item if on_device else _only_directives(item, own)]
        end = stop
    halves = Halves(_launching("\n".join(filter(None, host))), "".join(device), kernels)
    if re.search(r"__(?:CUDACC|NVCC|CUDA_ARCH_LIST)", halves.host):
        raise Unsplittable("the host's code asks for its compiler")
    if re.search(r"#\s*(?:el)?if.*\b(?:TORCH|C10|AT|USE)_", halves.device):
        raise Unsplittable("the device's code asks for PyTorch's settings")
    # After the first includes, which may be precompiled.
    start = end_of.end() if (end_of := _FIRST_INCLUDES.match(halves.host)) else 0
    return halves._replace(host=f"{halves.host[:start]}{_HOST_PRELUDE}{halves.host[start:]}\n")


def for_nvcc(device: str, instances: list[str]) -> str:
    """`instances` are the signatures of the kernel templates that the host's half launches."""
    text = device + "".join(f"\ntemplate __global__ {signature};" for signature in instances)
    needed = (names for words, names in _DEVICE_HEADERS.items() if re.search(words, text))
    headers = " ".join(needed).split()
    return "".join(f"#include <{header}>\n" for header in headers) + text + "\n"


def _shares(item: str, code: str, head: str) -> tuple[str, bool]:
    """What the host gets of one item, and whether the device gets it."""
    if code.startswith("#"):
        if _ON_DEVICE.search(code):
            raise Unsplittable("a macro makes the device's code")
        included = INCLUDE.match(item)
        is_pytorch_s = bool(included and included[1].startswith(_ITS_HEADERS))
        return "" if re.match(r"#\s*line\b", code) else item, not is_pytorch_s
    item = re.sub(r"(?m)^#line .*\n", "", item)
    if _SCOPE.fullmatch(code):
        return item, True
    if _ON_DEVICE.search(head) and _OF_PYTORCH.search(code):
        raise Unsplittable("the device's code uses PyTorch's types")
    if "__global__" in head:
        return item[: masked(item).find("{")].rstrip(";") + ";" if "{" in code else item, True
    if _ON_DEVICE.search(head) and "__host__" not in head:
        return "", True
    if "__host__" in head and "__device__" in head:
        is_inline = re.search(r"inline|\btemplate\b|\bstatic\b|\bconstexpr\b", head)
        return item if is_inline else f"inline {item}", True
    is_function = "(" in head.partition("=")[0]
    is_shared = (
        _TYPE.match(code) or "constexpr" in head or (_CONSTANT.search(head) and not is_function)
    )
    return item, bool(is_shared) and not _OF_PYTORCH.search(code)


def _only_directives(item: str, code: str) -> str:
    """The item's lines, blank but for a macro that it defines, or a mark of their place."""
    kept, end = [], 0
    for found in _DIRECTIVE.finditer(code):
        if not re.match(r"#\s*(?:pragma|include)", found[0]):
            kept += ["\n" * code.count("\n", end, found.start()), item[found.start() : found.end()]]
            end = found.end()
    return "".join(kept) + "\n" * code.count("\n", end)


def _items(code: str) -> Iterator[tuple[int, int]]:
    """Directives, declarations, and the beginnings and ends of namespaces."""
    at = 0
    while start := re.compile(r"\S").search(code, at):
        whole = _DIRECTIVE.match(code, start.start()) or _SCOPE.match(code, start.start())
        at = whole.end() if whole else _end_of_declaration(code, start.start())
        yield start.start(), at


def _end_of_declaration(code: str, start: int) -> int:
    depth, is_function = 0, False
    for mark in re.compile(rf"{_DIRECTIVE.pattern}|[;{{}}()]").finditer(code, start):
        if mark[0] == "{" and not depth:
            head = code[start : mark.start()]
            is_function = ")" in head and not _TYPE.match(head) and not re.search(r"=\s*$", head)
        depth += (mark[0] in ("{", "(")) - (mark[0] in ("}", ")"))
        if not depth and (mark[0] == ";" or (mark[0] == "}" and is_function)):
            return mark.end()
    raise Unsplittable("a declaration has no end")


def _launching(host: str) -> str:
    parts, end = [], 0
    for found in LAUNCH.finditer(masked(host)):
        callee, configuration = (host[slice(*found.span(n))] for n in ("callee", "configuration"))
        launch = f"__cudaPushCallConfiguration({configuration}) ? (void)0 : {callee}"
        parts += [host[end : found.start()], launch]
        end = found.end()
    return "".join(parts) + host[end:]
