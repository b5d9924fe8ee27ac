#!/bin/sh
# Installs kernelvet, editable and with its development tools: install.sh PYTHON VENV
set -eu
python=$2/bin/python
[ -x "$python" ] || "$1" -m venv "$2"

has() { "$python" -m pip show -q "$1" 2>/dev/null; }

# A CUDA build of torch brings its own Triton, and gigabytes of libraries that only a GPU can use.
if ! has torch && ! nvidia-smi -L >/dev/null 2>&1; then
    echo "No NVIDIA driver here: installing torch's CPU build."
    "$python" -m pip install -q 'torch==2.13.0+cpu' 2>/dev/null || {
        # uv knows where PyTorch publishes its CPU builds.
        "$python" -m pip install -q uv
        "$python" -m uv pip install -q --python "$python" --torch-backend cpu 'torch==2.13.0'
    }
    "$python" -m pip install -q 'triton==3.7.1'
fi
"$python" -m pip install -q -e '.[dev]'
