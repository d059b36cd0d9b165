"""What some systems lack."""

import os
import sys
import tempfile

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_ROOT = not IS_WINDOWS and os.geteuid() == 0


def needs_posix(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


def _makes_links():
    with tempfile.TemporaryDirectory() as folder:
        try:
            os.symlink(folder, link := os.path.join(folder, "link"))
        except OSError:
            return False
        return os.path.islink(link)


needs_links = pytest.mark.skipif(not _makes_links(), reason="needs symbolic links")
