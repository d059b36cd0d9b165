"""Mutates Tile IR text and bytecode. Each result must be refused with our own error, or compile.

    python tools/fuzz_inputs.py --count 100000 [--start N] [--stage read|lower|object]

Input N depends only on N and on the samples. A failing input is saved, and the status is then 1.
Needs the `test` and `cutile` extras: the op cases are the samples, and cuda-tile writes bytecode.
"""

from __future__ import annotations

import collections
import faulthandler
import os
import random
import re
import resource
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import click

import tilejit

ROOT = Path(__file__).resolve().parent.parent
MEMORY_BYTES = 4 << 30
CPU_SECONDS = 30  # for one input
REPORT_EVERY = 2500

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|%[\w$.]+|0x\w+|\d+|[A-Za-z_]\w*|\s+|.')
_NUMBERS = [0, 1, 2, 3, 4, 8, 16, 64, 1024, 1 << 24, (1 << 31) - 1, 1 << 31, 1 << 63, 1 << 64, -1]
_ELEMENT = re.compile(r"(?<=[x<])(?:i\d+|b?t?f\d\w*)\b")
_BYTES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff" * 9 + b"\1", b"\xff\xff\xff\xff\x0f"]


def _kind(token: str) -> str:
    return "0" if token[0].isdigit() else "a" if token[0].isalpha() else token[0]


def _pick(samples: list[Any], rng: random.Random) -> Any:
    """Short samples more often: a mutation tries as much in them, at less cost."""
    return min(rng.choices(samples, k=3), key=len)


class Samples:
    def __init__(self) -> None:
        sys.path.append(str(ROOT))
        from tests.support.ir_samples import corpus_inputs, sample_modules
        from tests.support.wheel_writer import NotInThisVersion, write_bytecode

        self.texts = [str(module.source) for module in sample_modules()]
        self.bytecode = []
        for number, module in enumerate(sample_modules()):
            try:
                self.bytecode.append(write_bytecode(module, number % 5 + 1))
            except NotInThisVersion:
                self.bytecode.append(write_bytecode(module))
        # Tile IR's own tests, where they are present, add the generic form and locations.
        self.others = [re.sub(r"//.*\n", "", text) for _, text in corpus_inputs()]
        self.others = [text for text in self.others if len(text) < 4000]
        self.words = sorted({*_TOKEN.findall("".join(self.texts + self.others))})
        self.elements = sorted({*_ELEMENT.findall("".join(self.texts))})

    def mutated(self, number: int) -> bytes:
        rng = random.Random(number)
        rounds = range(rng.choice([1, 1, 1, 2, 4]))
        if number % 2:
            data = _pick(self.bytecode, rng)
            for _ in rounds:
                data = self._mutate_bytes(data, rng)
            return data
        text = _pick(self.others if self.others and rng.random() < 0.3 else self.texts, rng)
        for _ in rounds:
            text = self._mutate_text(text, rng) or " "
        return self._mutate_bytes(text.encode(), rng) if rng.random() < 0.05 else text.encode()

    def _mutate_bytes(self, data: bytes, rng: random.Random) -> bytes:
        at = rng.randrange(len(data) or 1)
        near = bytes((byte + rng.choice([-2, -1, 1, 2])) % 256 for byte in data[at : at + 1])
        new = rng.choice([near, near, rng.randbytes(1), rng.choice(_BYTES), data[at // 2 :][:8]])
        replaced = rng.choice([len(new)] * 8 + [0, 3, len(data)])
        return data[:at] + new + data[at + replaced :]

    def _mutate_text(self, text: str, rng: random.Random) -> str:
        way = rng.randrange(8)
        if way == 0:  # lines swap, repeat or go
            lines = text.split("\n")
            line = rng.choice([lines.pop, lines.__getitem__])(rng.randrange(len(lines)))
            lines.insert(rng.randint(0, len(lines)), rng.choice([line, line, ""]))
            return "\n".join(lines)
        if way == 1:  # a type changes everywhere, which often leaves the module valid
            old = rng.choice(_ELEMENT.findall(text) or ["i32"])
            return re.sub(rf"(?<![A-Za-wyz]){old}\b", rng.choice(self.elements), text)
        if way == 2:  # and so does a size
            old = rng.choice(re.findall(r"\b\d+", text) or ["1"])
            return re.sub(rf"\b{old}(?!\d)", str(rng.choice(_NUMBERS)), text)
        tokens = _TOKEN.findall(text)
        at = rng.choice([n for n, token in enumerate(tokens) if token.strip()] or [0])
        if way == 3:
            del tokens[at : at + rng.choice([1, 1, 2, 10, len(tokens)])]
        elif way == 4:
            tokens.insert(at, rng.choice(self.words) * rng.choice([1, 1, 1, 200]))
        elif _kind(tokens[at]) == "0":
            tokens[at] = str(rng.choice(_NUMBERS))
        else:
            pool = self.words if way == 5 else tokens
            tokens[at] = rng.choice([w for w in pool if _kind(w) == _kind(tokens[at])] or pool)
        return "".join(tokens)


def try_input(data: bytes, stage: str, known: dict[int, str]) -> str:
    """What became of it. Raises whatever is not one of our own errors."""
    try:
        module = tilejit.parse(data, "fuzz")
    except tilejit.TileJitError as error:
        assert str(error).startswith(str(error.location))
        return "refused"
    key = hash(str(module))  # many mutations change only what the module does not keep
    if key not in known:
        known[key] = _try_module(module, stage)
    return known[key]


def _try_module(module: Any, stage: str) -> str:
    text = str(module)
    assert str(tilejit.parse(text)) == text, "it does not read back the same"
    if stage == "read" or not module.entries:
        return "read"
    try:
        for entry in module.entries:
            kernel = tilejit.compile(module, entry.name)
            kernel.assembly() if stage == "object" else kernel.llvm_ir(optimized=True)
    except tilejit.TileJitError:
        return "unsupported"
    return "compiled"


def _out_of_time(*_: Any) -> None:
    raise TimeoutError(f"it took more than {CPU_SECONDS} seconds")


@click.command(help=__doc__)
@click.option("--count", default=1000)
@click.option("--start", default=0)
@click.option("--stage", type=click.Choice(["read", "lower", "object"]), default="object")
@click.option("--failures", type=Path, default=ROOT / "build" / "fuzz", help="Where to save them.")
def main(count: int, start: int, stage: str, failures: Path) -> None:
    samples = Samples()
    failures.mkdir(parents=True, exist_ok=True)
    current = failures / f"current-{os.getpid()}"  # left behind if native code ends the process
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _out_of_time)
    faulthandler.enable()
    outcomes: collections.Counter[str] = collections.Counter()
    known: dict[int, str] = {}
    seen = set()
    for number in range(start, start + count):
        current.write_bytes(data := samples.mutated(number))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        faulthandler.dump_traceback_later(20 * CPU_SECONDS, exit=True)
        try:
            outcomes[try_input(data, stage, known)] += 1
        except Exception as error:
            outcomes["failed"] += 1
            if (place := traceback.extract_tb(error.__traceback__)[-1][:2]) not in seen:
                seen.add(place)
                print(f"{current.replace(failures / str(number))}:", flush=True)
                traceback.print_exc(limit=-3)
        if outcomes.total() % REPORT_EVERY == 0 or outcomes.total() == count:
            tally = ", ".join(f"{total} {outcome}" for outcome, total in outcomes.most_common())
            print(f"{outcomes.total()} inputs: {tally}", flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    current.unlink(missing_ok=True)
    sys.exit(bool(seen))


if __name__ == "__main__":
    main()
