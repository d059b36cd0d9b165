"""The commands in docs/cli.md and the code in docs/api.md work as written."""

import re
import shlex
import shutil

import pytest

import tilejit
from tests.support import ROOT
from tests.support.cli import invoke


@pytest.fixture(autouse=True)
def scratch_checkout(tmp_path, monkeypatch):
    built = shutil.ignore_patterns("target", "__pycache__")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", False, built, shutil.copyfile)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path / "cache"))


def code_in(page, language):
    return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text()))


def test_every_command_on_the_command_line_page():
    lines = code_in("cli.md", "sh").splitlines()
    assert lines
    for line in lines:
        result = invoke(*shlex.split(line)[1:])
        assert result.exit_code == 0, f"{line}\n{result.stderr}"


def test_the_code_on_the_api_page(capsys):
    exec(code_in("api.md", "python"), {})
    printed = capsys.readouterr().out
    assert "0.08714" in printed
    assert "out of bounds" in printed


def test_the_api_page_has_every_public_name_and_setting():
    page = (ROOT / "docs" / "api.md").read_text()
    settings = re.findall(r"TILEJIT_[A-Z_]+", (ROOT / "tilejit" / "settings.py").read_text())
    assert [name for name in (*tilejit.__all__, *settings) if name not in page] == []
