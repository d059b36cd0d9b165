"""CUDA Tile C++ through the commands and the API."""

import json

import numpy as np
import pytest

import tilejit
from tests.support import ROOT
from tests.support.cli import invoke
from tilejit.cpp import nvrtc

SAXPY = (ROOT / "examples" / "saxpy.cu").read_text()
EXPECTED = {"y": (2 * np.arange(7) + 1).tolist()}


def has_nvrtc():
    try:
        return bool(nvrtc.library())
    except tilejit.UnsupportedError:
        return False


needs_nvrtc = pytest.mark.skipif(not has_nvrtc(), reason="needs the cpp extra")


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(text, name="k.cu", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return name

    return save


def test_without_the_extra_the_message_says_what_to_install(saved, monkeypatch):
    monkeypatch.setattr(nvrtc, "candidates", list)
    nvrtc.library.cache_clear()
    result = invoke("run", saved(SAXPY))
    assert result.exit_code == 2 and "pip install '.[cpp]'" in result.stderr


@needs_nvrtc
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_template_runs_however_it_was_saved(saved, encoding):
    file = saved(
        f"{SAXPY}// caf\u00e9 cr\u00e8me\n".replace("\n", "\r\n"), "my k\u00e9.cu", encoding
    )
    assert json.loads(invoke("run", file, "--json").stdout) == EXPECTED


@needs_nvrtc
def test_a_program_with_a_main_function_and_its_own_header(saved):
    saved("constexpr int WIDTH = 4;\n", "sizes.h")
    head = (
        '#include <cuda_runtime.h>\n#include <iostream>\n#include "sizes.h"\nusing namespace std;\n'
    )
    main = "int main() {\n  saxpy<float, 4><<<2, 1>>>(0, 0, 2, 7);\n  cout << 1;\n}\n"
    text = head + SAXPY.replace("shape<TILE>", "shape<WIDTH>") + main
    assert json.loads(invoke("run", saved(text), "--json").stdout) == EXPECTED


@needs_nvrtc
def test_entry_chooses_among_instances(saved):
    instance = "template __tile_global__ void saxpy<float, 2>(const float*, float*, float, int);\n"
    entry, x, y = "saxpy<int, 8>", np.arange(7, dtype=np.int32), np.ones(7, np.int32)
    tilejit.compile(tilejit.load(saved(SAXPY + instance), entry), entry).launch(1, x, y, 2, 7)
    assert y.tolist() == EXPECTED["y"]


@needs_nvrtc
def test_errors_name_the_line(saved):
    outside = invoke("run", saved(SAXPY), "--arg", "n=8")
    assert outside.exit_code == 1
    assert outside.stderr.startswith("k.cu:11:") and "element 7 of argument 'x'" in outside.stderr
    misspelt = invoke("verify", saved(SAXPY.replace("ct::bid()", "ct::bdi()")))
    assert misspelt.exit_code == 2
    assert misspelt.stderr.startswith("k.cu:10: error:") and "bdi" in misspelt.stderr


@needs_nvrtc
@pytest.mark.parametrize("text", ["", SAXPY.partition("\n")[2]], ids=["empty", "template"])
def test_a_file_with_nothing_to_launch(saved, text):
    result = invoke("run", saved(text))
    assert result.exit_code == 2 and "--entry 'add<float, 64>'" in result.stderr


@needs_nvrtc
def test_dump_and_diff(saved):
    assert "load_view_tko" in invoke("dump", saved(SAXPY), "--stage", "tile").stdout
    assert invoke("diff", "k.cu", saved(SAXPY.replace("block", "b"), "same.cu")).exit_code == 0
    other = invoke("diff", "k.cu", saved(SAXPY.replace(" + y_", " - y_"), "other.cu"))
    assert other.exit_code == 1 and "other.cu:11" in other.stdout
