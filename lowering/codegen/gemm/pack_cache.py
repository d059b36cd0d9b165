"""The cache of packed operand tiles, shared by a launch's threads and forgotten when it ends.

Its memory holds a hash table of slots, a table of marks, and then the entries. A slot is the
launch's epoch and an entry's offset, so a new epoch empties the table without touching it. Unless
the grid shows that blocks share a tile, it is stored only once some tile of its operand has been
asked for twice: until then, as in a one-row product, storing it would only add traffic.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilejit.lowering import abi
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V

_SLOT_BITS = 17
_MARKS = 8 << _SLOT_BITS
TABLE_BYTES = 2 * _MARKS
_PROBES = 8
_HEADER = 128  # the key's words, and last the slot that will point here
KEY_WORDS = _HEADER // 8 - 1
_MIX = 0x9E3779B97F4A7C15


def find(job: abi.Record, site: int, key: Sequence[V], size: int, is_shared: V) -> tuple[V, V]:
    """A tile's place, or null if it gets none; and whether that place is already filled."""
    b = job.pointer.b
    helper = b.unit.helper("find_packed", len(key), functools.partial(_define_find, b, len(key)))
    tagged = b.call(helper, "i64", [job.pointer, b.i64(site), b.i64(size), is_shared, *key])
    return (tagged & -2).cast("inttoptr", "ptr"), tagged.resize("i1")


def publish(job: abi.Record, packed: V) -> None:
    """Let every thread find a tile that has just been filled."""
    offset = packed.cast("ptrtoint", "i64") - job["packs"].cast("ptrtoint", "i64")
    packed.offset(-8).load("ptr").store(job["epoch"] << 32 | offset, "release")


def _define_find(caller: Builder, words: int, name: str) -> None:
    parameters = {"job": "ptr", "site": "i64", "size": "i64", "shared": "i1"} | {
        f"key{n}": "i64" for n in range(words)
    }
    b = caller.unit.function(name, "i64", parameters, internal=True)
    b.hint = "packed"
    job, (site, size, is_shared, *rest) = abi.JOB.at(b.args[0]), b.args[1:]
    key, base, epoch = [site, *rest], job["packs"], job["epoch"]
    with b.when(job["pack_bytes"].eq(0)):
        b.ret(b.i64(0))
    code = b.i64(0)
    for word in key:
        code = (code ^ code >> 29 ^ word) * _MIX
    home = code >> 64 - _SLOT_BITS
    with b.loop(_PROBES) as probe:
        slot = base.offset(home + probe & (1 << _SLOT_BITS) - 1, "i64")
        found = slot.load("i64", ordering="acquire")
        with b.when((found >> 32).ne(epoch)):
            with b.when(~is_shared):
                _wait_for_reuse(b, job, site, base.offset(_MARKS).offset(home, "i64"), code ^ epoch)
            _claim(b, job, key, size, slot)
        entry, same = base.offset(found & 0xFFFFFFFF), b.const("i1", 1)
        for number, word in enumerate(key):
            same &= entry.offset(8 * number - _HEADER).load("i64").eq(word)
        with b.when(same):
            b.ret(entry.cast("ptrtoint", "i64") | 1)
    b.ret(b.i64(0))


def _wait_for_reuse(b: Builder, job: abi.Record, site: V, mark: V, stamp: V) -> None:
    site_bit = b.i64(1) << (site & 63)
    with b.when((job.shared("reused") & site_bit).eq(0)):
        with b.when(mark.load("i64", ordering="monotonic").ne(stamp)):
            mark.store(stamp, "monotonic")
            b.ret(b.i64(0))
        job.update("reused", "or", site_bit)


def _claim(b: Builder, job: abi.Record, key: list[V], size: V, slot: V) -> None:
    taken = (size + _HEADER + 63) & -64
    offset = job.update("packs_used", "add", taken) + TABLE_BYTES
    with b.when(offset + taken > job["pack_bytes"]):
        b.ret(b.i64(0))
    entry = job["packs"].offset(offset + _HEADER)
    for number, word in enumerate(key):
        entry.offset(8 * number - _HEADER).store(word)
    entry.offset(-8).store(slot)
    b.ret(entry.cast("ptrtoint", "i64"))
