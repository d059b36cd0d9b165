"""Decides when launches that run on the general variant have repaid one of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

_SAME_SIZES = 8  # so many launches of one shape will be followed by more
_LAUNCHES = 4096
_SECONDS = 1.0  # a variant saves a tenth or more, and takes about 0.1 s to compile


class Hotness:
    def __init__(self) -> None:
        self._seconds_left, self._launches_left = _SECONDS, _LAUNCHES
        self._sizes = Counter[Hashable]()
        self.is_hot = False

    def add(self, sizes: Hashable, seconds: float) -> None:
        self._sizes[sizes] += 1
        self._seconds_left -= seconds
        self._launches_left -= 1
        is_spent = self._seconds_left <= 0 or self._launches_left <= 0
        if is_spent or self._sizes[sizes] >= _SAME_SIZES:
            self.is_hot = True
            self._sizes.clear()
