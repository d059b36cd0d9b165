"""TILEJIT_CHECK=all: each faulty kernel is reported at its line, and its corrected twin is silent.

One text holds both twins: `«faulty|corrected»`. The finding must be at the line marked `// here`,
and must cite the line marked `// there`.
"""

import re

import numpy as np
import pytest

import tilejit

TENSOR = "tensor_view<6xi32, strides=[1]>"
PRELUDE = """entry @k(%x: tile<ptr<i32>>, %y: tile<ptr<i32>>) {
%id, %id_y, %id_z = get_tile_block_id : I
%zero = constant <i32: 0> : I
%one = constant <i32: 1> : I
%lanes = iota : V
%zeros = constant <i32: 0> : V
%sixes = constant <i32: 6> : V
%valid = cmpi less_than %lanes, %sixes, signed : V -> M
%x1 = reshape %x : P -> tile<1xptr<i32>>
%x8 = broadcast %x1 : tile<1xptr<i32>> -> PV
%xs = offset %x8, %lanes : PV, V -> PV
%y1 = reshape %y : P -> tile<1xptr<i32>>
%y8 = broadcast %y1 : tile<1xptr<i32>> -> PV
%ys = offset %y8, %lanes : PV, V -> PV
%start = make_token : token
"""
SHORT = {
    "I": "tile<i32>", "V": "tile<8xi32>", "M": "tile<8xi1>", "P": "tile<ptr<i32>>",
    "PV": "tile<8xptr<i32>>", "TENSOR": TENSOR,
}  # fmt: skip
GARBAGE = "%v, %t = load_ptr_tko weak %xs, %valid : PV, M -> V, token // here\n"
STORE = "store_ptr_tko weak %ys, %r : PV, V -> token // there\n"
STORE_VALID = "store_ptr_tko weak %ys, %r«|, %valid» : PV, V«|, M» -> token // there\n"
CLEANED = "%c = select %valid, %v, %zeros : M, V\n"


def locked(acquire="acquire device", release="release device", token="%stored"):
    return f"""
    %held = loop : token {{
      %old, %t = atomic_cas_tko {acquire} %x, %zero, %one : P, I -> I, token
      %free = cmpi equal %old, %zero, signed : I -> tile<i1>
      if %free {{ break %t : token }}
    }}
    %v, %loaded = load_ptr_tko weak %y token=%held : P -> I, token // here
    %r = addi %v, %one : I
    %stored = store_ptr_tko weak %y, %r token=%loaded : P, I -> token // there
    %o, %u = atomic_rmw_tko {release} %x, xchg, %zero token={token} : P, I -> I, token
    """


def overflowing(op, flag, bad, good):
    return f"""
    %k = constant <i32: «{bad}|{good}»> : V
    %r = {op} overflow<{flag}> : V // here
    {STORE}"""


def assuming(predicate, bad, good):
    return f"""
    %k = constant <i32: «{bad}|{good}»> : V
    %r = assume {predicate}, %k : V // here"""


CASES = {
    "two blocks write": (r"race: block \(1, 0, 0\) writes element \[0\] of argument 'y', which "
                         r"block \(0, 0, 0\) writes", 3, """
    %p = offset %y, «%zero|%id» : P, I -> P
    store_ptr_tko weak %p, %id : P, I -> token // here"""),
    "a block reads what another wrote": (r"race: .* reads element \[1\]", 3, """
    %own = offset %y, %id : P, I -> P
    %next = offset %own, %one : P, I -> P
    %v, %t = load_ptr_tko weak «%own|%next» : P -> I, token // here
    store_ptr_tko weak %next, %v token=%t : P, I -> token // there"""),
    "a block writes what another read": (r"race: .* writes element \[1\] .* reads", 3, """
    %own = offset %y, %id : P, I -> P
    %next = offset %own, %one : P, I -> P
    %v, %t = load_ptr_tko weak «%next|%own» : P -> I, token // there
    store_ptr_tko weak %own, %v token=%t : P, I -> token // here"""),
    "only the first of many readers is unordered": ("missing token", 1, """
    %a, %first = load_ptr_tko weak %y : P -> I, token // there
    %b, %second = load_ptr_tko weak %y : P -> I, token
    %both = join_tokens «%start|%first», %second : token
    store_ptr_tko weak %y, %one token=%both : P, I -> token // here"""),
    "a plain read of a counter": ("race: .* reads .* updates", 2, """
    %v, %t = load_ptr_tko «weak|relaxed device» %y : P -> I, token // here
    %o, %u = atomic_rmw_tko relaxed device %y, add, %one token=%t : P, I -> I, token // there"""),
    "an atomic of block scope": ("race: .* updates", 2, """
    %o, %u = atomic_rmw_tko relaxed «tl_blk|device» %y, add, %one : P, I -> I, token // here"""),
    "a lock with no acquire": ("race", 3, locked(acquire="«relaxed|acquire» device")),
    "a lock with no release": ("race", 3, locked(release="«relaxed|release» device")),
    "a lock released before the store": ("race", 3, locked(token="«%loaded|%stored»")),
    "bytes within another block's word": ("race", 2, """
    %first = cmpi equal %id, %zero, signed : I -> tile<i1>
    if %first {
      store_ptr_tko weak %y, %one : P, I -> token // there
    } else {
      %bytes = ptr_to_ptr %y : P -> tile<ptr<i8>>
      %n = constant <i32: «3|4»> : I
      %p = offset %bytes, %n : tile<ptr<i8>>, I -> tile<ptr<i8>>
      %v, %t = load_ptr_tko weak %p : tile<ptr<i8>> -> tile<i8>, token // here
    }"""),
    "lanes of one store": ("race: lanes of one store", 1, """
    store_ptr_tko weak %y8, «%lanes|%sixes» : PV, V -> token // here"""),
    "a load after a store": (r"missing token: .* reads element \[0\]", 1, """
    %t = store_ptr_tko weak %ys, %lanes : PV, V -> token // there
    %v, %u = load_ptr_tko weak %y token=«%start|%t» : P -> I, token // here"""),
    "a token dropped in a loop": ("missing token", 1, """
    %n = constant <i32: 3> : I
    %end = for %i in (%zero to %n, step %one) : I iter_values(%t = %start) -> (token) {
      %u = store_ptr_tko weak %y, %i token=%t : P, I -> token // here
      continue «%t|%u» : token
    }"""),
    "view padding": (r"past the array's edge .* stored to element \[6\] of argument 'y'", 1, """
    %tensor = make_tensor_view %x, shape = [6], strides = [1] : TENSOR
    %view = make_partition_view %tensor : partition_view<tile=(8), «|padding_value = zero, »TENSOR>
    %r, %t = load_view_tko weak %view[%zero] // here
        : partition_view<tile=(8), «|padding_value = zero, »TENSOR>, I -> V, token
    """ + STORE),
    "masked lanes": ("no padding value", 1, GARBAGE + "%r = addi %v, %lanes : V\n" + STORE_VALID),
    "masked lanes of an atomic": ("masked lane of this atomic", 1, """
    %r, %t = atomic_rmw_tko relaxed device %xs, add, %lanes, %valid : PV, V, M -> V, token // here
    """ + STORE_VALID),
    "padding in a sum": ("no padding value", 1, GARBAGE + CLEANED + """
    %r = reduce «%v|%c» dim=0 identities=[0 : i32] : V -> I (%a: I, %b: I) {
      %s = addi %a, %b : I
      yield %s : I
    }
    store_ptr_tko weak %y, %r : P, I -> token // there"""),
    "padding in a reverse scan": ("no padding value", 1, GARBAGE + """
    %r = scan %v dim=0 reverse=«true|false» identities=[0 : i32] : V -> V (%a: I, %b: I) {
      %s = addi %a, %b : I
      yield %s : I
    }
    store_ptr_tko weak %ys, %r, %valid : PV, V, M -> token // there"""),
    "padding moved by shape ops": ("no padding value", 1, GARBAGE + """
    %both = cat %v, %lanes dim = 0 : V, V -> tile<16xi32>
    %bytes = pack %both : tile<16xi32> -> tile<64xi8>
    %half = extract %bytes[«%zero|%one»] : tile<64xi8> -> tile<32xi8>
    %r = unpack %half : tile<32xi8> -> V
    """ + STORE),
    "padding along a product's inner axis": ("no padding value", 1, GARBAGE + """
    %narrow = trunci %v : V -> tile<8xi8>
    %a = reshape %narrow : tile<8xi8> -> tile<«1x8|8x1»xi8>
    %b = constant <i8: 1> : tile<«8x8|1x1»xi8>
    %acc = constant <i32: 0> : tile<«1x8|8x1»xi32>
    %p = mmai %a, %b, %acc signed signed
        : tile<«1x8|8x1»xi8>, tile<«8x8|1x1»xi8>, tile<«1x8|8x1»xi32>
    %r = reshape %p : tile<«1x8|8x1»xi32> -> V
    store_ptr_tko weak %ys, %r, %valid : PV, V, M -> token // there"""),
    "padding in a mask": ("decides what is written", 1, GARBAGE + """
    %small = cmpi less_than %v, %sixes, signed : V -> M
    %m = «ori|andi» %small, %valid : M
    store_ptr_tko weak %ys, %lanes, %m : PV, V, M -> token // there"""),
    "padding as an index": ("is stored", 1, GARBAGE + """
    %p = offset %x8, %v : PV, V -> PV
    %r, %u = load_ptr_tko weak %p : PV -> V, token
    """ + STORE_VALID),
    "padding in a branch": ("decides a branch", 1, GARBAGE + """
    %n = constant <i32: «6|5»> : I
    %piece = extract %v[%n] : V -> tile<1xi32>
    %e = reshape %piece : tile<1xi32> -> I
    %c = cmpi equal %e, %zero, signed : I -> tile<i1>
    if %c { // there
    }"""),
    **{f"{name} by zero": (f"'{name}' divides by zero", 1, f"""
    %d = constant <i32: [1, 2, 3, 4, 5, 6, 0, 0]> : V
    %r = {name} %lanes, %d signed : V // here
    """ + STORE_VALID) for name in ("divi", "remi")},
    "the lowest integer by -1": ("lowest integer by -1", 1, """
    %a = constant <i32: -2147483648> : V
    %b = constant <i32: -1> : V
    %r = divi %a, %b «signed|unsigned» : V // here
    """ + STORE),
    "addi": ("'addi' overflows despite no_signed_wrap", 1,
             overflowing("addi %k, %lanes", "no_signed_wrap", 2**31 - 7, 2**31 - 8)),
    "subi": ("overflows", 1, overflowing("subi %k, %lanes", "no_unsigned_wrap", 6, 7)),
    "muli": ("overflows", 1, overflowing("muli %k, %k", "no_wrap", 46341, 46340)),
    "shli": ("overflows", 1, overflowing("shli %k, %lanes", "no_signed_wrap", 2**24, 2**24 - 1)),
    "negi": ("overflows", 1, overflowing("negi %k", "no_signed_wrap", -(2**31), 1 - 2**31)),
    "trunci": ("overflows", 1, """
    %k = constant <i64: «2147483648|-2147483648»> : tile<8xi64>
    %r = trunci %k overflow<no_signed_wrap> : tile<8xi64> -> V // here
    """ + STORE),
    "bounded": (r"false assumption: .* is -1, but is assumed to be at least 0", 1,
                assuming("bounded<0, ?>", -1, 0)),
    "div_by": ("divisible by 16", 1, assuming("div_by<16>", 8, -32)),
    "div_by in runs": (r"element \[7\]", 1, assuming(
        "div_by<4, every 4 along 0>", [0, 1, 2, 3, 8, 9, 10, 12], [0, 1, 2, 3, 8, 9, 10, 11])),
    "same_elements": (r"element \[3\]", 1, assuming(
        "same_elements<[4]>", [1, 1, 1, 2, 2, 2, 2, 2], [1, 1, 1, 1, 2, 2, 2, 2])),
    "div_by on a stride that matters": ("divisible by 4", 1, """
    %s = assume div_by<4>, %one : I // here
    %v = make_tensor_view %x, shape = [«2|1»], strides = [%s]
        : I -> tensor_view<«2|1»xi32, strides=[?]>"""),
    "div_by on a pointer": ("the address 0x", 1, """
    %p = offset %x, «%one|%zero» : P, I -> P
    %r = assume div_by<8>, %p : P // here"""),
}  # fmt: skip


@pytest.fixture(autouse=True)
def deep(monkeypatch):
    monkeypatch.setenv("TILEJIT_CHECK", "all")


def text_of(body, twin=1):
    text = re.sub(r"«(.*?)\|(.*?)»", lambda match: match[twin], PRELUDE + body + "\n}")
    return re.sub(r"\b[A-Z]+\b", lambda match: SHORT[match[0]], text)


def launch(text, grid=1, x=None, y=None):
    x, y = (np.zeros(8, np.int32) if array is None else array for array in (x, y))
    tilejit.compile(tilejit.parse(text, "k.mlir")).launch(grid, x, y)
    return y


def marked(text, mark):
    return [n for n, line in enumerate(text.splitlines(), 1) if line.endswith(f"// {mark}")]


@pytest.mark.parametrize("name", CASES)
def test_the_faulty_kernel_is_reported_at_its_line(name):
    message, grid, body = CASES[name]
    text = text_of(body)
    with pytest.raises(tilejit.KernelError) as raised:
        launch(text, grid)
    assert re.search(message, raised.value.message)
    assert [raised.value.location.line] == marked(text, "here")
    for line in marked(text, "there"):
        assert f"k.mlir:{line}:" in raised.value.notes[0]


@pytest.mark.parametrize("name", CASES)
def test_the_corrected_twin_is_silent_and_gives_the_usual_answer(name, monkeypatch):
    _, grid, body = CASES[name]
    checked = launch(text_of(body, twin=2), grid)
    monkeypatch.setenv("TILEJIT_CHECK", "bounds")
    monkeypatch.setenv("TILEJIT_ENGINE", "interp")
    np.testing.assert_array_equal(checked, launch(text_of(body, twin=2), grid))


def test_a_lock_orders_every_block_after_all_earlier_ones():
    assert launch(text_of(locked()), 50)[0] == 50


def test_a_gap_in_a_strided_array_is_reported_and_left_alone():
    body = """
    %steps = constant <i32: «1|2»> : V
    %at = muli %lanes, %steps : V
    %p = offset %y8, %at : PV, V -> PV
    store_ptr_tko weak %p, %sixes : PV, V -> token // here"""
    whole = np.zeros(16, np.int32)
    with pytest.raises(tilejit.KernelError, match=r"writes the gap next to element \[0\]") as error:
        launch(text_of(body), y=whole[::2])
    assert [error.value.location.line] == marked(text_of(body), "here")
    assert not whole[1::2].any()
    assert launch(text_of(body, twin=2), y=whole[::2]).tolist() == [6] * 8


def test_a_pointer_from_an_integer_may_land_in_any_interleaved_array():
    body = """
    %n = ptr_to_int %xs : PV -> tile<8xi64>
    %p = int_to_ptr %n : tile<8xi64> -> PV
    store_ptr_tko weak %p, %lanes : PV, V -> token"""
    whole = np.zeros(16, np.int32)
    launch(text_of(body), x=whole[::2], y=whole[1::2])
    assert whole[:8].tolist() == list(range(8))
    with pytest.raises(tilejit.KernelError, match="gap"):
        launch(text_of(body), x=whole[::2])


def test_overlapping_arguments_are_one_memory():
    body = "%r, %t = load_ptr_tko weak %xs : PV -> V, token\n" + STORE
    whole = np.zeros(16, np.int32)
    launch(text_of(body), x=whole[:8], y=whole[8:])
    with pytest.raises(tilejit.KernelError, match="argument 'y' overlaps argument 'x'"):
        launch(text_of(body), x=whole[:8], y=whole[7:15])


def test_each_block_has_its_own_alloca():
    body = """
    %a = alloca num_elem = 1, alignment = 4 : P
    %t = store_ptr_tko weak %a, %id : P, I -> token
    %v, %u = load_ptr_tko weak %a token=%t : P -> I, token
    %p = offset %y, %id : P, I -> P
    store_ptr_tko weak %p, %v : P, I -> token"""
    assert launch(text_of(body), 8).tolist() == list(range(8))


def test_findings_come_once_for_each_line_even_if_the_launch_then_faults():
    body = """
    %r = assume bounded<0, 1>, %id : I
    store_ptr_tko weak %y, %id : P, I -> token
    %p = offset %x, %id : P, I -> P
    %v, %t = load_ptr_tko weak %p : P -> I, token"""
    with pytest.raises(tilejit.KernelError) as raised:
        launch(text_of(body), 20)
    kinds = re.findall(r"error: ([a-z ]+):", str(raised.value))
    assert kinds == ["race", "false assumption", "out of bounds"]


def test_a_cutile_finding_names_the_python_lines_through_a_helper():
    ct = pytest.importorskip("cuda.tile")
    import tilejit.cpu

    def first_tile(x, mode):
        return ct.load(x, (0,), (8,), padding_mode=mode)

    @ct.kernel
    def total(x, out, padded: ct.Constant[bool]):
        tile = first_tile(x, ct.PaddingMode.ZERO if padded else ct.PaddingMode.UNDETERMINED)
        ct.store(out, (0,), ct.sum(tile, 0, keepdims=True))

    x, out = np.ones(6, np.float32), np.zeros(1, np.float32)
    ct.launch(None, (1,), total, (x, out, True))
    assert out[0] == 6
    with pytest.raises(tilejit.KernelError) as raised:
        ct.launch(None, (1,), total, (x, out, False))
    for source in ("return ct.load(x", "tile = first_tile(x", "ct.store(out"):
        assert source in str(raised.value)
    assert raised.value.location.line == first_tile.__code__.co_firstlineno + 1


def test_a_cutile_spin_lock_is_understood():
    ct = pytest.importorskip("cuda.tile")
    import tilejit.cpu

    @ct.kernel
    def count(lock, out, releases: ct.Constant[bool]):
        while ct.atomic_cas(lock, 0, 0, 1, memory_order=ct.MemoryOrder.ACQUIRE) == 1:
            pass
        ct.store(out, (0,), ct.load(out, (0,), (4,)) + 1)
        order = ct.MemoryOrder.RELEASE if releases else ct.MemoryOrder.RELAXED
        ct.atomic_xchg(lock, 0, 0, memory_order=order)

    lock, out = np.zeros(1, np.int32), np.zeros(4, np.int32)
    ct.launch(None, (5,), count, (lock, out, True))
    assert out.tolist() == [5] * 4
    with pytest.raises(tilejit.KernelError, match=r"race: block \(1, 0, 0\) reads .* 'out'"):
        ct.launch(None, (5,), count, (lock, out, False))
