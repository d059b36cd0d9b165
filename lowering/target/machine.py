"""What the lowering needs to know about the CPU that it writes code for."""

from __future__ import annotations

from typing import NamedTuple

from tilejit.ir.shapes import log2
from tilejit.lowering.target.tuning import Tuning

LINE = 64  # bytes
# Starts a module whose time goes to long products. Their loops need no tuning from LLVM.
MOSTLY_PRODUCTS = "; mostly matrix products\n"


class Caches(NamedTuple):
    """The bytes of each level that code may count on: what the machine has, up to these.

    Larger caches gained nothing where they were timed, and a server's L3 serves other guests too.
    """

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 32 << 20

    @classmethod
    def of(cls, sizes: dict[int, int]) -> Caches:
        """From the size of each level that is known."""
        levels = enumerate(cls(), 1)
        return cls(*(min(most, 1 << log2(max(sizes.get(n, most), 8 << 10))) for n, most in levels))


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str  # LLVM's list, such as "+avx2,+fma,-avx512f"
    caches: Caches = Caches()
    tuning: Tuning = Tuning()

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_apple(self) -> bool:
        return "apple" in self.triple or "darwin" in self.triple or "macos" in self.triple

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def is_amd(self) -> bool:
        return self.has("sse4a")

    @property
    def avx512(self) -> bool:
        return all(self.has(f"avx512{part}") for part in ("f", "dq", "bw", "vl"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.avx512 else 32 if self.has("avx2") else 16

    @property
    def lanes(self) -> int:
        """How many f32 values a register holds."""
        return self.vector_bytes // 4

    @property
    def fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    @property
    def converts_f16(self) -> bool:
        """Whether an instruction converts between f16 and f32."""
        return not self.is_x86 or self.has("f16c")

    @property
    def multiplies_bytes(self) -> bool:
        return self.has("avx512vnni") if self.avx512 else self.has("avxvnni") and self.has("avx2")

    @property
    def multiplies_bf16(self) -> bool:
        """Only where that is known to be faster than multiplying in f32, which is on AMD's."""
        return self.avx512 and self.has("avx512bf16") and self.is_amd

    @property
    def has_amx(self) -> bool:
        return self.avx512 and all(self.has(f"amx-{part}") for part in ("tile", "int8", "bf16"))

    @property
    def streamed_bytes(self) -> int:
        """With so many in a launch's arrays, they come from memory each time."""
        return self.caches.l3 * 11 // 8

    def masks_loads_of(self, size: int) -> bool:
        """Whether one instruction loads some lanes of a vector of elements of so many bytes."""
        return self.avx512 or (self.vector_bytes == 32 and size >= 4)

    def without_amx(self) -> Machine:
        return self._replace(features=self.features.replace("+amx-", "-amx-"))

    @property
    def register_block(self) -> tuple[int, int]:
        """Rows, and vectors in each, of the part of a product that stays in registers."""
        if self.avx512:
            return 6, 4  # 24 sums, 4 vectors of B and one of A, in 32 registers
        if not self.is_x86:
            return 4, 4
        return (6, 2) if self.fma else (4, 2)  # with no FMA the product needs a register too
