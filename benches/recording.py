"""Reads what recording_layer.c wrote down."""

import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import machine_code
import nir
from machine_code import Loop


@dataclass(eq=False)
class Kernel:
    # The compiler's forms of it, from the first to machine code.
    forms: list[Path]
    wave_size: int
    name: str = ""
    constants: dict[int, int] = field(default_factory=dict)
    statistics: dict[str, int] = field(default_factory=dict)

    @property
    def registers(self) -> int:
        return self.statistics.get("VGPRs") or self.statistics["Number of GPRs"]

    @property
    def spilled_bytes(self) -> int:
        """All private memory of an invocation, so also arrays that did not become registers."""
        if "SLM Size" in self.statistics:
            return self.statistics["SLM Size"]
        return -(-self.statistics["Scratch size"] // self.wave_size)

    @property
    def waves_a_simd(self) -> int | None:
        """Of 16. RADV reports a wave of 64 as two, and NVK reports nothing."""
        reported = self.statistics.get("Subgroups per SIMD")
        return reported and reported * 32 // self.wave_size

    @cached_property
    def code(self) -> Loop:
        code = machine_code.parse(self.forms[-1].read_text())
        loops = list(code.all())
        counts = nir.loop_rounds(self.forms[0].read_text())
        if len(loops) == len(counts):
            for loop, rounds in zip(loops, counts, strict=True):
                loop.rounds = rounds
        return code

    @cached_property
    def workgroup_size(self) -> int | None:
        return nir.workgroup_size(self.forms[0].read_text())


@dataclass(frozen=True)
class Dispatch:
    kernel: Kernel
    workgroups: int
    # However many calls that took, the GPU drains once.
    after_barrier: bool


def read(folder: Path) -> list[Dispatch]:
    """In the order in which they were recorded."""
    kernels: list[Kernel] = []
    by_handle: dict[str, Kernel] = {}
    dispatches = []
    bound = ""
    waiting = False
    events = folder / "events"
    for line in events.read_text().splitlines() if events.exists() else []:
        match line.split("\t"):
            case ["pipeline", handle, serial, wave_size]:
                forms = sorted(folder.glob(f"{serial}.*"))
                by_handle[handle] = Kernel(forms, int(wave_size))
                kernels.append(by_handle[handle])
            case ["name", handle, name]:
                by_handle[handle].name = name
            case ["constant", handle, number, value]:
                by_handle[handle].constants[int(number)] = int(value)
            case ["statistic", handle, name, value]:
                by_handle[handle].statistics[name] = int(value)
            case ["bind", handle]:
                bound = handle
            case ["barrier"]:
                waiting = True
            case ["dispatch", workgroups]:
                dispatches.append(Dispatch(by_handle[bound], int(workgroups), waiting))
                waiting = False

    # Sconce names its kernels in its log, and not to the driver.
    log = (folder / "stderr").read_text(errors="replace")
    if names := re.findall(r"DEBUG compiled (.+) in \d", log):
        if len(names) != len(kernels):
            sys.exit(f"{folder} has {len(kernels)} kernels, but {len(names)} names")
        for kernel, name in zip(kernels, names, strict=True):
            kernel.name = name
    return dispatches
