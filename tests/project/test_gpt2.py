"""examples/gpt2 against Hugging Face's GPT-2: a tiny random one, and the published one."""

import copy
import itertools
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("cuda.tile")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from examples.gpt2 import generate
from examples.gpt2.model import DEFAULT_MODEL, GPT2, model_file

PROMPT = "A tile is a small block of an array, and a kernel says what happens to one. "
SENTENCES = [
    PROMPT.strip(),
    "Hello, my name is",
    "The best way to learn how a compiler works is",
    "The quick brown fox jumps over the lazy dog.",
    "Once upon a time there was a little girl who lived near the forest",
]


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
        theirs = transformers.GPT2LMHeadModel.from_pretrained(
            DEFAULT_MODEL, use_kernels=False
        ).eval()
    except OSError as error:
        pytest.skip(f"{DEFAULT_MODEL} cannot be downloaded: {error}")
    return GPT2(), theirs, tokenizer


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


@pytest.mark.parametrize("prompt", SENTENCES)
def test_a_sentence_gives_hugging_faces_logits(published, prompt):
    ours, theirs, tokenizer = published
    tokens = tokenizer.encode(prompt)
    logits = ours.forward(tokens[:-1], every_row=True), ours.forward(tokens[-1:], len(tokens) - 1)
    error = np.abs(np.vstack(logits) - their_logits(theirs, tokens)).max()
    print(f"largest difference in {len(tokens)} rows of logits: {error:.1e}")
    assert error <= 1e-3


def test_a_long_prompt_is_about_as_exact_as_hugging_faces_f32(published):
    """Here Hugging Face's own f32 logits are over 1e-3 from its f64 ones, so f64 is the judge."""
    ours, theirs, tokenizer = published
    tokens = tokenizer.encode(PROMPT * 20)[:256]
    exact = their_logits(copy.deepcopy(theirs).double(), tokens)
    logits = ours.forward(tokens, every_row=True), their_logits(theirs, tokens)
    our_error, their_error = (np.abs(side - exact).max(axis=1) for side in logits)
    print(f"largest difference in 256 rows of logits: {np.abs(logits[0] - logits[1]).max():.1e}")
    print(f"from f64: ours {our_error.max():.1e}, Hugging Face's {their_error.max():.1e}")
    print(f"mean of each row's largest: {our_error.mean():.1e} and {their_error.mean():.1e}")
    assert our_error.mean() <= 2 * their_error.mean()


def test_the_script_writes_hugging_faces_greedy_text_without_torch(published):
    (_, theirs, tokenizer), prompt = published, PROMPT.strip()
    start = tokenizer(prompt, return_tensors="pt")
    expected = tokenizer.decode(theirs.generate(**start, max_new_tokens=30, do_sample=False)[0])
    without_torch = "import runpy, sys; sys.modules['torch'] = None; "
    code = f"{without_torch}runpy.run_path({generate.__file__!r}, run_name='__main__')"
    command = [sys.executable, "-c", code, prompt, "--tokens", "30"]
    assert subprocess.check_output(command, text=True) == f"{expected}\n"
