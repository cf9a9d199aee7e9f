"""Stand-ins for NVIDIA's driver, as no test has a GPU.

They follow NVIDIA's manuals: nvidia-smi's CSV for --query-gpu, and the driver API's signatures and codes.
"""

import os
import subprocess

QUERY = "--query-gpu=index,uuid,memory.used,memory.total --format=csv,noheader,nounits"
USE_QUERY = QUERY.replace("uuid,", "uuid,utilization.gpu,")
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
LIBRARY = r"""
#include <stdlib.h>
#include <unistd.h>
static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
int cuInit(unsigned flags) { sleep(setting("CUDA_TEST_SLEEP", 0)); return setting("CUDA_TEST_CODE", 0); }
int cuDeviceGetCount(int *count) { *count = setting("CUDA_TEST_COUNT", 8); return 0; }
int cuGetErrorName(int code, const char **name) {
  *name = code == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
  return code != 803;
}
"""


def uuid(number):
    return f"GPU-{number}d5ba0d6-d33d-2b2c-524d-9e3d8d2b8a77"


def build_driver(folder):
    """Puts a libcuda.so.1 in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    return folder


class Smi:
    """An nvidia-smi on PATH, whose answer a test can change."""

    def __init__(self, folder, monkeypatch):
        folder.mkdir(parents=True, exist_ok=True)
        self._answer = folder / "answer"
        program = folder / "nvidia-smi"
        self._use = folder / "use"
        program.write_text(
            f'#!/bin/sh\n[ "$*" != "{USE_QUERY}" ] || exec cat "{self._use}"\n'
            f'[ "$*" = "{QUERY}" ] || exit 2\ncat "{self._answer}"\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    def says(self, text):
        self._answer.with_suffix(".new").write_text(text)
        self._answer.with_suffix(".new").replace(self._answer)

    def has(self, *used):
        """A card of 24,564 MiB for each amount in use."""
        self.says("".join(f"{number}, {uuid(number)}, {one}, 24564\n" for number, one in enumerate(used)))

    def works_at(self, *percents):
        """Each card's use. Each has 1,000 MiB filled."""
        rows = (f"{number}, {uuid(number)}, {one}, 1000, 24564\n" for number, one in enumerate(percents))
        self._use.with_suffix(".new").write_text("".join(rows))
        self._use.with_suffix(".new").replace(self._use)
