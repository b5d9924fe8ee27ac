# `devel` has compute-sanitizer, and nvcc for candidates in CUDA C++. Its major version must be
# that of torch's CUDA. With BASE=ubuntu:24.04 and TORCH_BACKEND=cpu, this is a CPU worker.
ARG BASE=nvidia/cuda:13.0.2-devel-ubuntu24.04
FROM ${BASE}
ARG TORCH_BACKEND=cu130
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates g++ ninja-build python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && { [ "$TORCH_BACKEND" = cpu ] || compute-sanitizer --version; }

# Without bytecode, each start would compile all of torch's Python.
ENV PATH=/opt/kvet/bin:$PATH VIRTUAL_ENV=/opt/kvet UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN python3 -m venv /opt/kvet \
    && pip install --no-cache-dir uv \
    && uv pip install --torch-backend "$TORCH_BACKEND" torch==2.13.0 triton==3.7.1
COPY . /source
RUN uv pip install /source

RUN useradd --create-home --uid 10001 kvet \
    && install -d -o kvet -g kvet -m 700 /var/cache/kvet /var/lib/kvet-token \
    && install -d -m 700 /var/lib/kvet-proc /var/lib/kvet-proc/whole
ENV KVET_CACHE_DIR=/var/cache/kvet
USER 10001
CMD ["kvet", "worker"]
