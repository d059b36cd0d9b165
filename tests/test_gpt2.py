"""examples/gpt2 against Hugging Face's GPT-2: a tiny random one, and the published one."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("cuda.tile")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from examples.gpt2 import generate  # noqa: E402
from examples.gpt2.model import DEFAULT_MODEL, GPT2, model_file  # noqa: E402

PROMPT = "A tile is a small block of an array, and a kernel says what happens to one. "


def their_logits(model, tokens):
    with torch.inference_mode():
        return model(torch.tensor([tokens])).logits[0].numpy()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"vocab_size": 301, "n_positions": 150, "n_embd": 72, "n_layer": 2, "n_head": 3}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    theirs = transformers.GPT2LMHeadModel(config).eval()
    for parameter in theirs.parameters():  # a fresh model's biases are all zero
        parameter.data += 0.1 * torch.randn_like(parameter)
    folder = tmp_path_factory.mktemp("gpt2")
    theirs.save_pretrained(folder)
    return GPT2(str(folder)), theirs


@pytest.fixture(scope="module")
def published():
    try:
        model_file(DEFAULT_MODEL, "model.safetensors")
        tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
        return transformers.GPT2LMHeadModel.from_pretrained(DEFAULT_MODEL).eval(), tokenizer
    except OSError as error:
        pytest.skip(f"{DEFAULT_MODEL} cannot be downloaded: {error}")


@pytest.mark.parametrize("pieces", [[150], [131, 1, 1, 17], [1, 5, 144]])
def test_logits_do_not_depend_on_how_much_was_cached(tiny, pieces):
    ours, theirs = tiny
    tokens = np.random.default_rng(len(pieces)).integers(301, size=150).tolist()
    starts = np.cumsum([0, *pieces]).tolist()
    logits = [ours.forward(tokens[a:b], a, every_row=True) for a, b in itertools.pairwise(starts)]
    np.testing.assert_allclose(np.vstack(logits), their_logits(theirs, tokens), rtol=0, atol=1e-4)


def test_generation_stops_when_the_context_is_full(tiny):
    assert len(list(tiny[0].generate([7] * 148, 10))) == 3


@pytest.mark.parametrize(("tokens", "past"), [([], 0), ([1, 2], 149), ([301], 0), ([-1], 0)])
def test_tokens_that_do_not_fit_are_refused(tiny, tokens, past):
    with pytest.raises(ValueError, match="tokens"):
        tiny[0].forward(tokens, past)


def test_the_published_model_gives_hugging_faces_logits(published):
    theirs, tokenizer = published
    tokens, ours = tokenizer.encode(PROMPT * 20)[:257], GPT2()
    logits = [ours.forward(tokens[:256], every_row=True), ours.forward(tokens[256:], past=256)]
    error = np.abs(np.vstack(logits) - their_logits(theirs, tokens)).max()
    print(f"largest error in 257 rows of logits: {error:.2e}")
    assert error <= 1e-3


def test_the_script_writes_hugging_faces_greedy_text_without_torch(published):
    (theirs, tokenizer), prompt = published, PROMPT.strip()
    start = tokenizer(prompt, return_tensors="pt")
    expected = tokenizer.decode(theirs.generate(**start, max_new_tokens=30, do_sample=False)[0])
    without_torch = "import runpy, sys; sys.modules['torch'] = None; "
    code = f"{without_torch}runpy.run_path({generate.__file__!r}, run_name='__main__')"
    command = [sys.executable, "-c", code, prompt, "--tokens", "30"]
    assert subprocess.check_output(command, text=True) == f"{expected}\n"
