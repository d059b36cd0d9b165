"""GPT-2's forward pass: seven launches a layer, with a cache of keys and values."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from examples.flash_attention import flash_attention
from examples.gpt2.kernels import ADD_TO_OUT, GELU, embed, linear, rows_per_tile
from examples.layer_norm import layer_norm

DEFAULT_MODEL = "openai-community/gpt2"


def model_file(model: str, name: str) -> str:
    """`model` is a folder, or a name on Hugging Face."""
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


def load_weights(model: str) -> dict[str, np.ndarray]:
    """In f32. The layers' matrices are saved as (in, out); the kernels read (out, in)."""
    weights = {}
    for key, saved in load_file(model_file(model, "model.safetensors")).items():
        name = key.removeprefix("transformer.")
        is_layer_matrix = name.startswith("h.") and saved.ndim == 2
        weights[name] = np.ascontiguousarray(saved.T if is_layer_matrix else saved, np.float32)
    return weights


class GPT2:
    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        config = json.loads(Path(model_file(model, "config.json")).read_text(encoding="utf-8"))
        if config.get("model_type") != "gpt2":
            raise ValueError(f"{model} is a {config.get('model_type')} model, not a GPT-2")
        self.weights = load_weights(model)
        self.heads, self.epsilon = config["n_head"], config["layer_norm_epsilon"]
        self.end_token = config["eos_token_id"]
        self.vocabulary, self.width = self.weights["wte.weight"].shape
        self.context = len(self.weights["wpe.weight"])
        self.no_bias = np.zeros(self.vocabulary, np.float32)
        # Each layer projects its queries, keys and values straight into this, side by side.
        self.cache = np.zeros((config["n_layer"], self.context, 3 * self.width), np.float32)

    def forward(self, tokens: Sequence[int], past: int = 0, every_row: bool = False) -> np.ndarray:
        """Logits for what follows the last token, or each one. `past` earlier tokens are cached."""
        if not 0 <= past < past + len(tokens) <= self.context:
            raise ValueError(f"expected 1 to {self.context - past} tokens, got {len(tokens)}")
        if not 0 <= min(tokens) <= max(tokens) < self.vocabulary:
            raise ValueError(f"tokens must be from 0 to {self.vocabulary - 1}")
        meanings = self.weights["wte.weight"]
        x, scratch = np.empty((2, len(tokens), self.width), np.float32)
        hidden = np.empty((len(tokens), len(self.weights["h.0.mlp.c_fc.bias"])), np.float32)
        embed(np.array(tokens, np.int32), meanings, self.weights["wpe.weight"], x, past)

        for layer, cache in enumerate(self.cache):
            name, projected = f"h.{layer}", cache[past : past + len(tokens)]
            layer_norm(x, *self._pair(f"{name}.ln_1"), scratch, self.epsilon)
            linear(scratch, *self._pair(f"{name}.attn.c_attn"), projected)
            self._attend(projected, cache, scratch, past)
            linear(scratch, *self._pair(f"{name}.attn.c_proj"), x, ADD_TO_OUT)
            layer_norm(x, *self._pair(f"{name}.ln_2"), scratch, self.epsilon)
            linear(scratch, *self._pair(f"{name}.mlp.c_fc"), hidden, GELU)
            linear(hidden, *self._pair(f"{name}.mlp.c_proj"), x, ADD_TO_OUT)

        if not every_row:
            x, scratch = x[-1:], scratch[-1:]
        logits = np.empty((len(x), self.vocabulary), np.float32)
        layer_norm(x, *self._pair("ln_f"), scratch, self.epsilon)
        linear(scratch, meanings, self.no_bias, logits)
        return logits

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Greedily, until `count` tokens, the end token or the end of the context."""
        tokens, past = prompt, 0
        while count > 0:
            token = int(self.forward(tokens, past).argmax())
            yield token
            tokens, past, count = [token], past + len(tokens), count - 1
            if token == self.end_token or past == self.context:
                return

    def _pair(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _by_head(self, rows: np.ndarray) -> np.ndarray:
        """A view of shape (part, 1, head, position, depth)."""
        split = rows.reshape(1, len(rows), -1, self.heads, self.width // self.heads)
        return split.transpose(2, 0, 3, 1, 4)

    def _attend(self, projected: np.ndarray, cache: np.ndarray, out: np.ndarray, past: int) -> None:
        # Passing the whole cache, masked by `past`, keeps every shape the same for each token.
        queries, cached = self._by_head(projected)[0], self._by_head(cache)
        tile = (min(rows_per_tile(len(out)), 64), 64)
        flash_attention(queries, cached[1], cached[2], self._by_head(out)[0], True, tile, past)
