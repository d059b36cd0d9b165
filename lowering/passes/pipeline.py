"""The passes, in order. Each is the class of that name in the file of that name."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Hashable
from typing import NamedTuple

from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.facts import LaunchFacts
from tilejit.lowering.passes.base import Guard, Pass, guard_that
from tilejit.lowering.remarks import STRATEGIES, Remark, Remarks, require
from tilejit.lowering.specialization import Specialization

PIPELINE = (
    "prove-inbounds",  # first: the rest leave alone an access that may fail
    "inline-single-trip",  # a loop that runs once hides constant indices from the rest
    "raise-views",  # all that follow understand views, not pointers
    "normalize-grid",  # block ids then index tiles directly, which resize-blocks needs
    "shrink-tiles",  # so that resize-blocks weighs real elements, not padding
    "reorder-grid",
    "resize-blocks",  # settles the grid and the tile sizes
    "unroll-k",  # its depth is limited by those sizes
    "fuse-stores",  # last: no pass may part them again
)
OPTIMIZATIONS = (*PIPELINE, *STRATEGIES)
_TOO_SMALL = [Remark(name, False, None, "the launch is too small to repay it") for name in PIPELINE]
_TOO_SOON = [Remark(name, False, None, "such launches have yet to repay it") for name in PIPELINE]


class Plan(NamedTuple):
    """How to run a launch, and any repeat whose words pass through all the guards."""

    specialization: Specialization
    facts: LaunchFacts  # of the rewritten kernel
    guards: list[Guard]
    remarks: list[Remark]


@functools.cache
def _class_of(name: str) -> type[Pass]:
    """Imported late, because a small launch needs none."""
    module = importlib.import_module(f"{__package__}.{name.replace('-', '_')}")
    return getattr(module, name.title().replace("-", ""))


def rewritten(kernel: Analyzed, name: str, params: Hashable) -> Analyzed:
    return kernel.derived(_class_of(name)).result(params)


def _keeping_sizes(facts: LaunchFacts) -> list[Guard]:
    if not (places := facts.pinned_words()):
        return []
    sizes = operator.itemgetter(*places)
    planned = sizes(facts.words)
    return [guard_that(lambda words: sizes(words) == planned)]


def plan_general(facts: LaunchFacts) -> Plan:
    """For a launch that has not yet repaid a variant of its own."""
    return Plan(facts.general_specialization(), facts, _keeping_sizes(facts), _TOO_SOON)


def plan_launch(facts: LaunchFacts) -> Plan:
    if not facts.is_worth_rewriting:
        return Plan(facts.specialization(()), facts, _keeping_sizes(facts), _TOO_SMALL)
    remarks, rewrites = Remarks(facts.disabled), []
    guards = _keeping_sizes(facts)
    for name in (name for name in PIPELINE if remarks.is_enabled(name, None)):
        rewrite = facts.kernel.derived(_class_of(name))
        for op, reason in rewrite.misses:
            remarks.missed(name, op, reason)
        with remarks.attempt(name):
            params, done, guard = rewrite.choose(facts)
            words = guard(facts.words) if guard else facts.words
            require(words, None, "its guard does not hold for this launch")
            for op, text in done:
                remarks.applied(name, op, text)
            rewrites.append((name, params))
            guards += filter(None, [guard])
            facts = facts.after(rewrite.result(params), words)
            guards += _keeping_sizes(facts)
    return Plan(facts.specialization(tuple(rewrites)), facts, guards, list(remarks.made))
