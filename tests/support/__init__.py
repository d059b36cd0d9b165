"""All that the tests share. No test imports another."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytest.register_assert_rewrite("tests.support.launching")
