"""A program that makes the fault of one tool: `python planted_faults.py TOOL`.

It needs only NVIDIA's driver, so it starts quickly, with no torch and no compiler.
"""

import ctypes
import sys

THREADS = 64
# `%own` is the address of the thread's own element, in a buffer that nothing has written.
FAULTS = {
    "memcheck": "st.global.u32 [%own+4], %thread;",
    "racecheck": """
        mov.u32 %start, tile;
        mad.lo.u32 %at, %thread, 4, %start;
        st.shared.u32 [%at], %thread;
        xor.b32 %value, %thread, 63;
        mad.lo.u32 %at, %value, 4, %start;
        ld.shared.u32 %value, [%at];
        st.global.u32 [%own], %value;""",
    "initcheck": """
        ld.global.u32 %value, [%own];
        add.u32 %value, %value, 1;
        st.global.u32 [%own], %value;""",
    "synccheck": """
        setp.gt.u32 %passes, %thread, 8;
        @%passes bra done;
        bar.warp.sync 255;
    done:
        st.global.u32 [%own], %thread;""",
}
KERNEL = "planted_fault"


def ptx(tool: str) -> str:
    return f"""
    .version 6.0
    .target sm_70
    .address_size 64
    .visible .entry {KERNEL}(.param .u64 buffer) {{
        .shared .align 4 .b32 tile[{THREADS}];
        .reg .b64 %own;
        .reg .b32 %thread, %start, %at, %value;
        .reg .pred %passes;
        ld.param.u64 %own, [buffer];
        cvta.to.global.u64 %own, %own;
        mov.u32 %thread, %tid.x;
        mad.wide.u32 %own, %thread, 4, %own;
        {FAULTS[tool]}
        ret;
    }}"""


def main(tool: str) -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *args: object) -> None:
        if status := getattr(driver, name)(*args):
            sys.exit(f"{name} gave CUDA error {status}")

    context, module, kernel, buffer = (ctypes.c_void_p() for _ in range(4))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), ptx(tool).encode())
    call("cuModuleGetFunction", ctypes.byref(kernel), module, KERNEL.encode())
    call("cuMemAlloc_v2", ctypes.byref(buffer), ctypes.c_size_t(4 * THREADS))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(buffer))
    call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    driver.cuCtxSynchronize()  # fails if the tool has stopped the kernel


if __name__ == "__main__":
    main(sys.argv[1])
