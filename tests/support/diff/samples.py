"""Small kernels for the tests of `diff`."""

import tilejit

I32 = "tile<i32>"
PARAMETERS = f"%p: tile<ptr<i32>>, %q: tile<ptr<i32>>, %a: {I32}, %b: {I32}"


def load(name, pointer="%p", after=""):
    token = f"token={after}" if after else ""
    types = f"tile<ptr<i32>> -> {I32}, token"
    return f"{name}, {name}_done = load_ptr_tko weak {pointer} {token} : {types}"


def store(name, value, pointer="%p", after=""):
    token = f"token={after}" if after else ""
    return (
        f"{name} = store_ptr_tko weak {pointer}, {value} {token} : tile<ptr<i32>>, {I32} -> token"
    )


def ints(text):
    """`%x = addi %a, %b; ...` with the types filled in."""
    lines = [line.strip() for line in text.split(";")]
    endings = {"cmpi": f"{I32} -> tile<i1>", "select": f"tile<i1>, {I32}"}
    return [
        line if " : " in line else f"{line} : {endings.get(line.split()[2], I32)}" for line in lines
    ]


def kernel(*lines, parameters=PARAMETERS, before=""):
    """The lines start at line 2. `%c0`, `%c1`, `%c15`, `%c16` and `%id` are there."""
    constants = " ".join(f"%c{n} = constant <i32: {n}> : {I32}" for n in (0, 1, 15, 16))
    head = f"{before} entry @k({parameters}) {{ {constants} %id, %y, %z = get_tile_block_id : {I32}"
    return tilejit.parse("\n".join([head, *lines, "}"]))


def stores_r(*lines):
    return kernel(*lines, store("%stored", "%r"))


def messages(report, part="differences"):
    return [finding["message"] for finding in report.to_json()[part]]
