"""What pyproject.toml lists is what the tree holds. .ci/check_install tries the real installs."""

import subprocess
import sys
import tomllib

import tilejit
from tests.support import ROOT
from tilejit.cli.main import COMMANDS

SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def source_files():
    """Each with the package that it belongs to."""
    links = {ROOT.joinpath(*package.split(".")) for package in SETUP["package-dir"]}
    for package, folder in SETUP["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            is_link = path in links  # which Git for Windows checks out as a file
            if path.is_file() and not is_link and "__pycache__" not in path.parts:
                yield ".".join([package, *path.relative_to(ROOT / folder).parts[:-1]]), path


def test_the_list_of_packages_is_complete():
    assert sorted(SETUP["packages"]) == sorted(
        {package for package, path in source_files() if path.suffix == ".py"}
    )


def test_every_data_file_is_shipped():
    patterns = ["*.py", *SETUP["package-data"]["*"]]
    assert [path for _, path in source_files() if not any(map(path.match, patterns))] == []


def test_every_command_file_is_listed():
    files = [path for path in ROOT.glob("cli/*.py") if "\ndef command(" in path.read_text()]
    assert sorted(COMMANDS) == sorted(path.stem for path in files)


def test_every_public_name_exists():
    assert all(getattr(tilejit, name) for name in tilejit.__all__)


def test_importing_the_package_and_the_command_loads_nothing_heavy():
    script = "import sys, tilejit.cli.run, tilejit.cli.verify; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "llvmlite", "ml_dtypes", "cuda"}.isdisjoint(loaded)
