"""GPT-2 from examples/gpt2, against Hugging Face's. Both give the last token's logits only."""

import functools
from typing import Any

import torch

from benchmarks.targets import MODEL
from benchmarks.workload import Case, Unavailable, Workload, outputs


@functools.cache
def models() -> tuple[Any, Any]:
    try:
        import transformers

        from examples.gpt2.model import DEFAULT_MODEL, GPT2

        transformers.logging.disable_progress_bar()
        # The peer is torch's own code, with no kernels from the hub in its place.
        theirs = transformers.GPT2LMHeadModel.from_pretrained(DEFAULT_MODEL, use_kernels=False)
        ours, theirs = GPT2(), theirs.eval()
    except (ImportError, OSError) as error:
        raise Unavailable(str(error)) from None
    for parameter in theirs.parameters():  # out of the mapped file, and aligned
        parameter.data = parameter.data.clone()
    return ours, theirs


def layer_weights(model: Any) -> int:
    return sum(w.size for name, w in model.weights.items() if name[0] == "h" and w.ndim == 2)


def forward(cached: int, new: int) -> Case:
    ours, theirs = models()
    from transformers import DynamicCache

    tokens, (out, _) = torch.randint(ours.vocabulary, (1, cached + new)), outputs(ours.vocabulary)
    their_cache, new_tokens = DynamicCache(), tokens[0, cached:].tolist()
    if cached:
        ours.forward(tokens[0, :cached].tolist())
        with torch.inference_mode():
            theirs(tokens[:, :cached], their_cache, logits_to_keep=1)

    def tilejit() -> None:
        out.numpy()[:] = ours.forward(new_tokens, cached)[0]

    @torch.inference_mode()
    def hugging_face() -> torch.Tensor:
        if not cached:
            return theirs(tokens, logits_to_keep=1).logits
        logits = theirs(tokens[:, cached:], their_cache, logits_to_keep=1).logits
        their_cache.crop(-new)
        return logits

    in_layers, in_head = layer_weights(ours), ours.vocabulary * ours.width
    flops, traffic = 2 * (new * in_layers + in_head), 4 * (in_layers + in_head)
    return Case(tilejit, out, {"Hugging Face": hugging_face}, flops, traffic)


WORKLOADS = [
    Workload(MODEL, forward, note="prompt of 256 tokens", cached=0, new=256),
    Workload(MODEL, forward, note="decoding one token after 256", cached=256, new=1),
]
