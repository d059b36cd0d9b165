"""Makes launches compile for a machine other than this one."""

from tilejit import settings
from tilejit.runtime.jit.llvm import find_machine

HOST = find_machine()


def change_machine(monkeypatch, change):
    before = settings.machine_hook or (lambda machine: machine)
    monkeypatch.setattr(settings, "machine_hook", lambda machine: change(before(machine)))


def retune(monkeypatch, family=None, **fields):
    def change(machine):
        old = machine.tuning
        new = family._replace(smallest_rewritten=old.smallest_rewritten) if family else old
        return machine._replace(tuning=new._replace(**fields))

    change_machine(monkeypatch, change)


def as_if_large(monkeypatch):
    """No launch is too small for the passes."""
    retune(monkeypatch, smallest_rewritten=0)


def as_if_small(monkeypatch):
    retune(monkeypatch, smallest_rewritten=1 << 60)


def resize_caches(monkeypatch, **sizes):
    change_machine(monkeypatch, lambda old: old._replace(caches=old.caches._replace(**sizes)))
