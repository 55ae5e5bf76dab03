"""The vector width and register count of the CPU that Numba compiles for."""

import os
from functools import cache

from llvmlite import binding
from numba.core.registry import cpu_target

from ...codegen.values import Target

_PROBE = """
define void @probe(ptr %address) {
  %value = load <8 x double>, ptr %address
  %sum = fadd <8 x double> %value, %value
  store <8 x double> %sum, ptr %address
  ret void
}
"""


def get_cpu_identity() -> tuple[str, str, str]:
    """The triple, the name and the features, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES set."""
    return cpu_target.target_context.codegen().magic_tuple()


@cache
def get_target() -> Target:
    """LLVM knows which features a CPU name implies, so read them from the code that it emits."""
    triple, name, features = get_cpu_identity()
    machine = binding.Target.from_triple(triple).create_target_machine(name, features)
    assembly = machine.emit_assembly(binding.parse_assembly(_PROBE.replace("ptr", "<8 x double>*")))
    registers = {"%zmm": Target(8, 32, True), "%ymm": Target(4, 16), "%xmm": Target(2, 16)}
    target = next((registers[name] for name in registers if name in assembly), Target(2, 32))
    override = os.environ.get("FASTLINREG_LANE_COUNT")
    if override not in (None, "2", "4", "8"):
        raise ValueError(f"FASTLINREG_LANE_COUNT must be 2, 4 or 8, not {override!r}")
    return (
        target._replace(lane_count=int(override), register_count=32 if override == "8" else 16)
        if override
        else target
    )
