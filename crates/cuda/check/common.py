"""What the parts of the check share. Importing it lets them find the bundle's packages."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BUNDLE = Path(__file__).parent.absolute()
CACHE_VARIABLE = "HALFWISE_CUDA_CACHE"
FOLDER_VARIABLE = "HALFWISE_CHECK_FOLDER"

sys.path.append(str(BUNDLE / f"python{sys.version_info.major}.{sys.version_info.minor}"))
failures: list[str] = []


def shared_folder() -> Path:
    """Where one part leaves files for the next."""
    return Path(os.environ[FOLDER_VARIABLE])


@contextmanager
def attempt(title: str) -> Iterator[None]:
    """One check, after whose failure the part goes on."""
    try:
        yield
    except Exception:
        failures.append(title)
        print(f"FAILED: {title}\n{traceback.format_exc()}")
    else:
        print(f"ok: {title}")
