"""The hardware and the versions that a set of figures belongs to."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

PACKAGES = "crawler aiohttp httptools uvloop lxml feedparser scrapy dask duckdb polars pandas".split()  # noqa: SIM905
PROGRAMS = {"nginx": "-v", "curl": "--version", "grep": "--version", "rg": "--version"}

CORES = sorted(os.sched_getaffinity(0))
CLIENT_CORE, SERVER_CORE = CORES[:1], CORES[-1:]


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    properties = {
        "cpu": model[1] if model else platform.machine(),
        "cores": str(len(CORES)),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "load": f"{os.getloadavg()[0]:.1f}",
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
    }
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            properties[package] = metadata.version(package)
    for program, option in PROGRAMS.items():
        if shutil.which(program):
            process = subprocess.run([program, option], capture_output=True, text=True)
            version = re.search(r"\d+(\.\d+)+", process.stdout + process.stderr)
            properties[program] = version[0] if version else "unknown"
    return properties
