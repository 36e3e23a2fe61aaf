"""Mesa's real AMD and NVIDIA drivers with no GPU behind them: they compile, and execute nothing."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import layers
import provision

DEBIAN_RELEASE = "trixie"
PACKAGES = ["mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan-dev"]
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
SECONDS = 900


@dataclass(frozen=True)
class Target:
    card: str
    driver: str
    kernel_module: str
    chip: dict[str, str]


TARGETS = {
    "navi31": Target("RX 7900 XTX", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}),
    "navi21": Target("RX 6800", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi21"}),
    "nv172": Target("Ampere", "nouveau", "nouveau", {"NOUVEAU_CHIPSET": "172"}),
}


def debian_archive() -> str:
    """The one that this machine's apt uses."""
    asking = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    listed = subprocess.check_output(asking, text=True).split()
    for address in listed:
        if address.strip("/").endswith("/debian"):
            return address
    sys.exit("apt knows no Debian archive. Give --mesa a folder that has the drivers")


def unpack_mesa(root: Path) -> None:
    """With all that it depends on, down to libc, so the machine's own release does not matter."""
    if not shutil.which("apt-get") or platform.machine() != "x86_64":
        sys.exit("the drivers are Debian's for x86-64, so run this on such a machine")
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        scratch = Path(name).resolve()
        source = f"deb [signed-by={KEYRING}] {debian_archive()} {DEBIAN_RELEASE} main\n"
        (scratch / "sources.list").write_text(source)
        (scratch / "empty").mkdir()
        (scratch / "partial").mkdir()
        (scratch / "lists/partial").mkdir(parents=True)
        apt = [
            *("apt-get", "--quiet=2", "--yes"),
            f"-oDir::Etc::SourceList={scratch}/sources.list",
            f"-oDir::Etc::SourceParts={scratch}/empty",
            f"-oDir::State::Lists={scratch}/lists",
            f"-oDir::State::Status={os.devnull}",
            f"-oDir::Cache={scratch}",
            f"-oDir::Cache::Archives={scratch}",
            "-oAPT::Install-Recommends=false",
        ]
        provision.run(*apt, "update")
        provision.run(*apt, "install", "--download-only", *PACKAGES)
        for package in scratch.glob("*.deb"):
            subprocess.check_call(["dpkg-deb", "--extract", package, scratch / "root"])
        (scratch / "root").rename(root)


class NullGpus:
    def __init__(self, root: Path, scratch: Path) -> None:
        """Unpacks Mesa as `root` if that is missing, and builds the layer in `scratch`."""
        self.root = root.resolve()
        self.libraries = self.root / "usr/lib/x86_64-linux-gnu"
        if not root.exists():
            unpack_mesa(root)
        if not (self.libraries / "libamdgpu_noop_drm_shim.so").exists():
            sys.exit(f"{root} has no Mesa. Name a folder that does not exist yet")
        headers = self.root / "usr/include"
        self.layer = layers.build("recording", headers, scratch.resolve() / "layer")

    def run(
        self, target: str, folder: Path, command: list[object], record: bool
    ) -> int:
        """Gives the exit status, and leaves `stdout`, `stderr` and any recording in a fresh `folder`."""
        gpu = TARGETS[target]
        folder = folder.resolve()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (driver,) = self.root.glob(f"usr/share/vulkan/icd.d/{gpu.driver}_icd*")
        variables = gpu.chip | {
            "VK_DRIVER_FILES": str(driver),
            **self.layer,
            # Nothing that an earlier run compiled or chose may count.
            "XDG_CACHE_HOME": str(folder / "cache"),
            "MESA_SHADER_CACHE_DISABLE": "true",
            "NO_COLOR": "1",
        }
        if record:
            variables["SCONCE_RECORDING"] = str(folder)
            # llama.cpp names its pipelines only with this.
            variables["GGML_VK_DEBUG_MARKERS"] = "1"
        shim = self.libraries / f"lib{gpu.kernel_module}_noop_drm_shim.so"
        linker = self.libraries / "ld-linux-x86-64.so.2"
        words = [linker, "--preload", shim, "--library-path", self.libraries, *command]
        with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
            return subprocess.run(
                list(map(str, words)),
                env=os.environ | variables,
                stdout=out,
                stderr=err,
                timeout=SECONDS,
                check=False,
            ).returncode
