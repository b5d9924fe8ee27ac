"""The least of PyTorch's headers that a source needs.

`torch/extension.h` brings all of `torch::nn`. Its templates are instantiated anew in each file,
even from a precompiled header, and that is most of a small file's time.
"""

import re

_TENSORS = "#include <torch/types.h>\n"
_BINDINGS = _TENSORS + "#include <torch/csrc/utils/pybind.h>\n#include <torch/csrc/Exceptions.h>\n"
_WHOLE = re.compile(r'#\s*include\s*[<"]torch/(?:extension|torch)\.h[>"]')
# Only other headers may come first, as a macro might change what PyTorch's say.
_FIRST = re.compile(
    r"(?:\s*(?:#\s*include\s*<[^>]*>|#line .*|//.*))*?"
    r'\s*#\s*include\s*[<"]torch/(?:extension|torch|types)\.h'
)
_NEEDS_MORE = re.compile(
    r"\btorch::(?:nn|autograd|cuda|fft|jit|linalg|python|special|NoGradGuard)\b"
)


def lightened(text: str) -> tuple[str, str] | None:
    """What to include first, and the source without `torch/extension.h`. None if that won't do."""
    if not _FIRST.match(text) or _NEEDS_MORE.search(text):
        return None
    binds = re.search(r"PYBIND11|pybind|\bpy::|\bPy[A-Z_]", text)
    return _BINDINGS if binds else _TENSORS, _WHOLE.sub("", text)
