"""The benchmark. docs/performance.md gives its method and results."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
