"""Launches a kernel in several ways, and sees which optimisations it takes."""

import numpy as np

from tilejit.lowering.passes.pipeline import Plan, plan_launch, rewritten
from tilejit.runtime.jit.compile import listing
from tilejit.runtime.specialize.reporting import collect_remarks


def applied(remarks):
    return {remark.name for remark in remarks if remark.applied}


def check(kernel, grid, args, out, expected, monkeypatch, taken=(), engines=("interp", "jit")):
    """On each engine; and, if some optimisations must be `taken`, also without them."""
    import cuda.tile as ct

    before = out.copy()
    for engine, disabled in [("jit", ",".join(taken))] * bool(taken) + [(e, "") for e in engines]:
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        monkeypatch.setenv("TILEJIT_DISABLE", disabled)
        out[...] = before
        ct.launch(None, grid, kernel, args)
        np.testing.assert_array_equal(out, expected, f"{engine} {disabled}")
    if taken:
        compiled, launch = bound(kernel, grid, args)
        with collect_remarks() as remarks:
            compiled.repeater(launch)
        assert applied(remarks) >= set(taken)


def bound(kernel, grid, args):
    """The Kernel of a cuTile kernel, and its Launch."""
    from tilejit.cutile.frontend import bind_kernel

    compiled, *rest = bind_kernel(kernel, args)
    return compiled, compiled.make_launch((*grid, 1, 1)[:3], *rest)


def launch_once(kernel, grid, args):
    """Specialised for these very arguments. Returns the optimisations that it takes."""
    compiled, launch = bound(kernel, grid, args)
    with collect_remarks() as remarks:
        compiled.run(launch)
    return applied(remarks)


def facts_of(kernel, grid, args, **changes):
    compiled, launch = bound(kernel, grid, args)
    return compiled.variants.facts(launch)._replace(**changes)


def run_rewritten(compiled, launch, name, params):
    """After one pass alone, with parameters that it might not have chosen."""
    facts = compiled.variants.facts(launch)
    facts = facts.after(rewritten(facts.kernel, name, params))
    plan = Plan(facts.specialization(((name, params),)), facts, [], [])
    compiled.variants.launcher(launch, plan)(*launch.grid, *launch.values)


def assembly_for_launch(kernel, grid, args, machine):
    facts = facts_of(kernel, grid, args, machine=machine)
    return listing(facts.kernel, plan_launch(facts).specialization, "asm")
