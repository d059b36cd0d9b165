"""A token, as the set of memory ops that it waits for.

How tokens are made, joined and passed on is noise. What counts for an op is which of the ops that
it may conflict with are sure to be over. Sets of ops are bit masks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tilejit.compare.flow.rewrite import Rewriter
from tilejit.compare.flow.terms import Term
from tilejit.ir import types as t


class Tokens:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._members: list[Term] = []
        self._covers: dict[Term, int] = {}  # a member, and the earlier ones that its term names
        self._opaque = 0  # tokens out of loops and branches, which may wait for anything
        self._reads: dict[int, int] = defaultdict(int)  # by region of memory
        self._writes: dict[int, int] = defaultdict(int)

    def _add(self, member: Term, implied: int) -> int:
        bit = 1 << len(self._members)
        self._members.append(member)
        self._covers[member] = bit | implied
        return bit

    def members(self, tokens: Iterable[Term]) -> int:
        mask = 0
        for token in tokens:
            for member in token.args if token.op == "after" else (token,):
                if member not in self._covers:
                    self._opaque |= self._add(member, 0)
                mask |= self._covers[member]
        return mask

    def token(self, mask: int) -> Term:
        """The one term for a set, which names only the members that no other implies."""
        latest = []
        while mask:
            latest.append(self._members[mask.bit_length() - 1])
            mask &= ~self._covers[latest[-1]]
        if len(latest) == 1 and latest[0].type is t.TOKEN:
            return latest[0]
        return self._rewriter.make("after", t.TOKEN, [("op", member) for member in latest])

    def conflicting(self, mask: int, regions: Sequence[int], writes: bool) -> int:
        conflicts = self._opaque
        for region in regions:
            conflicts |= self._writes[region] | (self._reads[region] if writes else 0)
        return mask & conflicts

    def finish(
        self, op: Term, given: int, named: int, regions: Sequence[int], writes: bool
    ) -> Term:
        """The token that an op gives. Of the set that it was given, its term holds `named`."""
        if op not in self._covers:
            bit = self._add(op, named)
            for region in regions:
                (self._writes if writes else self._reads)[region] |= bit
        return self.token(given | self._covers[op])
