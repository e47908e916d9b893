"""What this process holds, on Linux."""

import os
from pathlib import Path


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
