"""The quick forms of max, min, argmax and argmin agree with NumPy and the interpreter."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import tilejit
from tests.support.arrays import whole_numbers
from tests.support.launching import applied, check
from tilejit.runtime.specialize.reporting import collect_remarks

Int = ct.Constant[int]
Flag = ct.Constant[bool]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def extreme(x, out, ROWS: Int, WIDTH: Int, LARGEST: Flag, AXIS: Int):
    tile = ct.load(x, (ct.bid(0), 0), (ROWS, WIDTH))
    ct.store(out, (ct.bid(0),), ct.max(tile, AXIS) if LARGEST else ct.min(tile, AXIS))


def special_rows(width, dtype):
    """Each with its maximum, which skips NaN and takes +0 over -0."""
    nan, inf = np.nan, np.inf
    cases = [
        (-0.0, 0.0, 0.0), (0.0, -0.0, 0.0), (-1, -0.0, -0.0), (nan, nan, nan), (nan, -inf, -inf),
        (-inf, nan, -inf), (nan, -3, -3), (2, nan, 2), (-inf, inf, inf), (-inf, -inf, -inf),
        (nan, -0.0, -0.0), (-5, -4, -4), (1, 2, 2), (3, 1, 3), (7, 7, 7), (-1, 0.0, 0.0),
    ]  # fmt: skip
    usual, odd, expected = np.array(cases, dtype).T
    rows = np.repeat(usual[:, None], width, 1)
    rows[range(16), np.arange(16) * 37 % width] = odd
    return rows, expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("rows", "width", "axis"), [(1, 512, 1), (4, 64, 1), (16, 128, 0)])
def test_zeros_infinities_and_nan(rows, width, axis, largest, dtype, monkeypatch):
    x, expected = (each if largest else -each for each in special_rows(width, dtype))
    args = (x, out := np.ones(16, dtype), rows, width, largest, 1)
    if axis == 0:
        args = x.T.copy(), out, width, rows, largest, 0
    check(extreme, (16 // rows,), args, out, expected, monkeypatch)
    assert (np.signbit(out) == np.signbit(expected))[~np.isnan(expected)].all()


@ct.kernel
def place_of_extreme(x, out, ROWS: Int, WIDTH: Int, LARGEST: Flag):
    tile = ct.load(x, (ct.bid(0), 0), (ROWS, WIDTH), padding_mode=ZERO)
    ct.store(out, (ct.bid(0),), ct.argmax(tile, 1) if LARGEST else ct.argmin(tile, 1))


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.uint32]
)
@pytest.mark.parametrize("largest", [True, False])
def test_the_first_extreme_wins(dtype, largest, monkeypatch):
    for rows, width, columns in [(1, 1024, 1024), (1, 1024, 700), (4, 128, 100)]:
        x = whole_numbers(40, columns, dtype=np.int32)
        x[:10] = abs(x[:10]) + 1  # then the padding is the smallest
        x[10:20] = -abs(x[10:20]) - 1
        x[range(20, 30), np.arange(10) * 97 % columns] = [50, -50] * 5
        x, out = x.astype(dtype), np.zeros(40, np.int32)
        padded = np.pad(x.astype(np.float64), [(0, 0), (0, width - columns)])
        expected = padded.argmax(1) if largest else padded.argmin(1)
        check(
            place_of_extreme,
            (40 // rows,),
            (x, out, rows, width, largest),
            out,
            expected,
            monkeypatch,
        )


def winner(x, first_wins, engine):
    """`first_wins` makes %wins from the elements %a and %b and their positions %i and %j."""
    one, number, flag = "tile<f32>", "tile<i32>", "tile<i1>"
    lines = [
        f"%{name} = cmpf {relation} %{lhs}, %{rhs} : {one} -> {flag}"
        for name, relation, lhs, rhs in [
            ("more", "greater_than ordered", "a", "b"),
            ("same", "equal ordered", "a", "b"),
            ("a_nan", "not_equal unordered", "a", "a"),
            ("b_nan", "not_equal unordered", "b", "b"),
            ("a_number", "equal ordered", "a", "a"),
            ("b_number", "equal ordered", "b", "b"),
        ]
    ]
    lines += [f"%{line} : {flag}" for line in first_wins]
    text = f"""entry @k(%x: tile<ptr<f32>>, %out: tile<ptr<i32>>) {{
      %lanes = iota : tile<256xi32>
      %x1 = reshape %x : tile<ptr<f32>> -> tile<1xptr<f32>>
      %xs = broadcast %x1 : tile<1xptr<f32>> -> tile<256xptr<f32>>
      %p = offset %xs, %lanes : tile<256xptr<f32>>, tile<256xi32> -> tile<256xptr<f32>>
      %v, %t = load_ptr_tko weak %p : tile<256xptr<f32>> -> tile<256xf32>, token
      %best, %at = reduce %v, %lanes dim=0 identities=[0xFF800000 : f32, 0 : i32]
          : tile<256xf32>, tile<256xi32> -> {one}, {number}
          (%a: {one}, %b: {one}, %i: {number}, %j: {number}) {{
        %before = cmpi less_than %i, %j, signed : {number} -> {flag}
        %after = cmpi greater_than %i, %j, signed : {number} -> {flag}
        {chr(10).join(lines)}
        %value = select %wins, %a, %b : {flag}, {one}
        %place = select %wins, %i, %j : {flag}, {number}
        yield %value, %place : {one}, {number}
      }}
      %s = store_ptr_tko weak %out, %at : tile<ptr<i32>>, {number} -> token
    }}"""
    kernel, out = tilejit.compile(tilejit.parse(text), engine=engine), np.zeros(1, np.int32)
    with collect_remarks() as remarks:
        kernel.launch(1, x, out)
    return out[0], "argmax" in applied(remarks)


def rule(nan, tie):
    return [
        f"odd = andi {nan}", "both = andi %a_nan, %b_nan", "level = ori %same, %both",
        f"tie = andi %level, %{tie}", "clear = ori %more, %odd", "wins = ori %clear, %tie",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("body", "expected", "is_quick"),
    [
        (rule("%a_number, %b_nan", "before"), 70, True),
        (rule("%a_nan, %b_number", "before"), 33, True),
        (rule("%a_number, %b_nan", "after"), 134, False),
    ],
)
def test_a_body_is_known_by_what_it_does(body, expected, is_quick):
    x = whole_numbers(256)
    x[[33, 40, 97]], x[[70, 71, 134]] = np.nan, 9
    assert winner(x, body, "jit") == (expected, is_quick)
    assert winner(x, body, "interp")[0] == expected
