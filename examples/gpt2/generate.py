"""Continue PROMPT with GPT-2, written as cuTile kernels and run on the CPU."""

import sys
from pathlib import Path

import click
from tokenizers import Tokenizer
from tqdm import tqdm

import tilejit.cpu  # noqa: F401

sys.path.append(str(Path(__file__).resolve().parents[2]))

from examples.gpt2.model import DEFAULT_MODEL, GPT2, model_file


def continue_text(prompt: str, count: int, model: str) -> str:
    network = GPT2(model)
    vocabulary = Path(model_file(model, "tokenizer.json")).read_text(encoding="utf-8")
    tokenizer = Tokenizer.from_str(vocabulary)
    start, made = tokenizer.encode(prompt).ids or [network.end_token], []
    with tqdm(total=count, unit=" tokens", disable=None) as progress:
        for token in network.generate(start, count):
            made.append(token)
            progress.set_postfix_str(f"{tokenizer.decode(made[-8:])[-24:]!r:26}", refresh=False)
            progress.update()
    return tokenizer.decode(start + made)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("prompt", default="The best way to learn how a compiler works is")
@click.option("--tokens", type=click.IntRange(min=1), default=40, help="How many to add.")
@click.option("--model", default=DEFAULT_MODEL, help="A name on Hugging Face, or a folder.")
def main(prompt: str, tokens: int, model: str) -> None:
    try:
        click.echo(continue_text(prompt, tokens, model))
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
