"""Runs the IR of a GPU kernel on the CPU, in a loop over the thread index."""

import ctypes
import re
import subprocess
import tempfile
from importlib.metadata import files
from pathlib import Path

from llvmlite import binding

from fastlinreg.backends.cuda import ptx

# The threads run in reverse, since no kernel may depend on their order.
_DRIVER = """
@block = global i32 0
@thread = global i32 0
define void @run_grid(i64* %arguments, i32 %block_count, i32 %block_threads) {{
entry:
  {loads}
  %count = mul i32 %block_count, %block_threads
  br label %loop
loop:
  %previous = phi i32 [%count, %entry], [%index, %loop]
  %index = sub i32 %previous, 1
  %block = udiv i32 %index, %block_threads
  %thread = urem i32 %index, %block_threads
  store volatile i32 %block, i32* @block
  store volatile i32 %thread, i32* @thread
  call void @{name}({parameters})
  %is_last = icmp eq i32 %index, 0
  br i1 %is_last, label %exit, label %loop
exit:
  ret void
}}
"""
modules_by_ptx = {}


def assemble_ptx(text, architecture="sm_90"):
    """The report of NVIDIA's assembler, which fails on anything that a driver would reject."""
    assert not re.search(rb"\b(add|sub|mul)\.f64", text), "the driver may contract these"
    assert not re.search(rb"\.(approx|ftz)\b", text)
    ptxas = next(f for f in files("nvidia-cuda-nvcc-cu12") if f.stem == "ptxas").locate()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.ptx").write_bytes(text)
        command = [ptxas, "-arch", architecture, "-O1", "-v", "kernel.ptx"]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stderr


def get_checked_ptx(kernel, variant):
    """Replaces `Kernel.get_ptx`, to keep the IR from which the PTX was made."""
    module = ptx.optimize_module(kernel.define(variant))
    source = str(module)
    assemble_ptx(text := ptx.emit_ptx(module).encode())
    modules_by_ptx[text] = source
    return text


class HostKernel:
    def __init__(self, text, name):
        source = re.sub(r"(?m)^target .*", "", modules_by_ptx[text]).replace("ptx_kernel ", "")
        for register, variable in (("ctaid", "block"), ("tid", "thread")):
            call = rf"= .*call .*@llvm\.nvvm\.read\.ptx\.sreg\.{register}\.x\(\).*"
            source = re.sub(call, f"= load volatile i32, i32* @{variable}", source)
        self.parameter_count = re.search(rf"define void @{name}\((.*)\)", source)[1].count("i64")
        indices = range(self.parameter_count)
        loads = "\n".join(
            f"%p{i} = getelementptr i64, i64* %arguments, i64 {i}\n%a{i} = load i64, i64* %p{i}"
            for i in indices
        )
        parameters = ", ".join(f"i64 %a{i}" for i in indices)
        module = binding.parse_assembly(
            source + _DRIVER.format(loads=loads, name=name, parameters=parameters)
        )
        machine = binding.Target.from_default_triple().create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=0, jit=True
        )
        self.engine = binding.create_mcjit_compiler(module, machine)
        self.engine.finalize_object()
        signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32)
        self.run_grid = signature(self.engine.get_function_address("run_grid"))

    def launch(self, block_count, block_threads, words):
        assert len(words) == self.parameter_count and block_count > 0
        self.run_grid((ctypes.c_int64 * len(words))(*words), block_count, block_threads)
