"""numba-cuda without a driver: it compiles kernels as for a GPU, and the CPU runs their LLVM code.

Typing, lowering, NVVM's translation to PTX and the packing of arguments are numba-cuda's own.
Only loading the PTX and launching it are replaced.
"""

import ctypes
import re
import shutil
import subprocess
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from llvmlite import binding as llvm

CAPABILITY = (8, 0)
_registers = {name: ctypes.c_int32() for name in ("tid", "ctaid", "ntid")}


def install(patch):
    from numba import cuda
    from numba.cuda import codegen, cuda_paths, dispatcher
    from numba.cuda.cudadrv import devices, driver, nvrtc

    context = SimpleNamespace(device=SimpleNamespace(compute_capability=CAPABILITY, id=0))
    patch.setattr(devices._runtime, "get_or_create_context", lambda number: context)
    patch.setattr(devices._runtime, "ensure_context", nullcontext)
    patch.setattr(cuda, "gpus", [nullcontext()])
    patch.setattr(nvrtc, "get_supported_ccs", lambda: [CAPABILITY])
    patch.setattr(cuda_paths, "_get_nvrtc_path", lambda: None)  # no kernel here needs NVRTC
    patch.setattr(driver, "_to_core_stream", lambda stream: stream)
    patch.setattr(dispatcher._Kernel, "bind", lambda kernel: None)
    patch.setattr(codegen.CUDACodeLibrary, "get_cufunc", _load)
    patch.setattr(dispatcher, "LaunchConfig", SimpleNamespace)
    patch.setattr(dispatcher, "launch", _launch)


def _assemble(ptx):
    """From PTX to a GPU's machine code, as the driver would, if nvcc is here to do it."""
    if shutil.which("nvcc"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(ptx)
            command = ["nvcc", "--cubin", "--gpu-architecture=sm_{}{}".format(*CAPABILITY)]
            subprocess.run([*command, "kernel.ptx"], cwd=folder, check=True)


@cache
def _load(library):
    _assemble(library.get_asm_str(CAPABILITY))
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
    module = llvm.parse_assembly("")
    for source in library.llvm_strs:
        source = re.sub(r'(?m)^(target |!nvvm|@"?llvm\.used).*', "", source)
        source = source.replace("llvm.nvvm.read.ptx.sreg.", "register.")
        source = re.sub(r"__nv_(?:(fabs|fmin|fmax|log1p|log|exp|sqrt|ceil))", r"\1", source)
        module.link_in(llvm.parse_assembly(source))
    for name, register in _registers.items():
        module.link_in(
            llvm.parse_assembly(
                f"define i32 @register.{name}.x() {{ %v = load volatile i32, ptr inttoptr "
                f"(i64 {ctypes.addressof(register)} to ptr)\nret i32 %v }}"
            )
        )
    missing = [f.name for f in module.functions if f.is_declaration and "nv" in f.name]
    assert not missing, f"the CPU has no stand-in for {missing}"
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    function = ctypes.CFUNCTYPE(None)(engine.get_function_address(library._entry_name))
    return SimpleNamespace(kernel=function, engine=engine)


def _launch(stream, config, function, *arguments):
    arguments = [ctypes.c_int64(x) if isinstance(x, int) else x for x in arguments]
    _registers["ntid"].value = config.block[0]
    for block in range(config.grid[0]):
        for thread in range(config.block[0]):
            _registers["ctaid"].value, _registers["tid"].value = block, thread
            function(*arguments)
