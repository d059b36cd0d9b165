"""Triton's language, on both engines, against torch."""

import pytest

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tilejit.cpu  # noqa: F401


@pytest.fixture(autouse=True, params=["jit", "interp"])
def engine(request, monkeypatch):
    monkeypatch.setenv("TILEJIT_ENGINE", request.param)
    torch.manual_seed(0)


@triton.jit
def square(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def apply(x, out, function: tl.constexpr):
    tl.store(out + square(8, 16), function(tl.load(x + square(8, 16))))


@triton.jit
def sort(x):
    return tl.sort(x, descending=True)


@triton.jit
def affine(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def recurrence(x):
    return tl.associative_scan((tl.full(x.shape, 2, tl.int32), x), 1, affine)[1]


@triton.jit
def swap_pairs(x):
    even, odd = tl.split(tl.reshape(x, (8, 8, 2)))
    return tl.reshape(tl.join(odd, even), (8, 16))


@triton.jit
def gather(x):
    return tl.gather(x, x % 16, 1)


@triton.jit
def histogram(x):
    return tl.reshape(tl.histogram(tl.ravel(x), 128), (8, 16))


@triton.jit
def argmax(x):
    return x * 0 + tl.argmax(x, 1, keep_dims=True)


@triton.jit
def halve_until_small(x):
    while tl.max(x) > 5:
        x //= 2
    return x


@triton.jit(noinline=True)
def sign_of(total):
    if total < 0:
        return -1
    if total > 0:
        return 1
    return 0


@triton.jit
def early_returns(x):
    return x * sign_of(-tl.sum(x)) + sign_of(tl.sum(x - x)) + sign_of(tl.sum(x))


POWERS = torch.tensor([[2 ** (j - i) if j >= i else 0 for j in range(16)] for i in range(16)])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (sort, lambda x: x.sort(1, descending=True).values),
        (recurrence, lambda x: x.long() @ POWERS),
        (swap_pairs, lambda x: x.view(8, 8, 2).flip(2).view(8, 16)),
        (gather, lambda x: x.gather(1, x.long() % 16)),
        (histogram, lambda x: x.flatten().bincount(minlength=128).view(8, 16)),
        (argmax, lambda x: x.argmax(1, keepdim=True).expand(8, 16)),
        (halve_until_small, lambda x: x // 32),
        (early_returns, lambda x: 1 - x),
    ],
    ids=lambda each: each.__name__,
)
def test_whole_tile_functions(function, expected):
    x, out = torch.randint(100, (2, 8, 16), dtype=torch.int32)
    apply[1,](x, out, function)
    assert out.tolist() == expected(x).tolist()


@triton.jit
def product(a, b, out, PRECISION: tl.constexpr):
    lhs, rhs = tl.load(a + square(32, 32)), tl.load(b + square(32, 32))
    tl.store(out + square(32, 32), tl.dot(lhs, rhs, input_precision=PRECISION))


@pytest.mark.parametrize(
    "dtype", [torch.int8, torch.float8_e5m2, torch.float8_e4m3fn, torch.half, torch.bfloat16]
)
def test_narrow_products(dtype):
    a, b = torch.randint(-4, 5, (2, 32, 32))
    out = torch.zeros(32, 32)
    product[1,](a.to(dtype), b.to(dtype), out, None)
    assert out.tolist() == (a @ b).tolist()


@pytest.mark.parametrize(("precision", "kept"), [(None, 0), ("tf32x3", 1), ("ieee", 1)])
def test_f32_products_are_tf32_unless_asked(precision, kept):
    out, lost = torch.zeros(32, 32), 2.0**-11 + 2.0**-12
    product[1,](torch.full((32, 32), 1 + lost), torch.eye(32), out, precision)
    assert (out == 1 + kept * lost).all()


def test_a_scaled_product():
    @triton.jit
    def scaled(a, scales, b, out):
        lhs, rhs = tl.load(a + square(32, 32)), tl.load(b + square(64, 32))
        total = tl.dot_scaled(lhs, tl.load(scales + square(32, 2)), "e2m1", rhs, None, "bf16")
        tl.store(out + square(32, 32), total)

    codes, scales = torch.randint(16, (32, 64)), torch.randint(125, 130, (32, 2))
    b, out = torch.randint(-4, 5, (64, 32)).bfloat16(), torch.zeros(32, 32)
    scaled[1,]((codes[:, ::2] | codes[:, 1::2] << 4).byte(), scales.byte(), b, out)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    a = torch.cat([sizes, -sizes])[codes] * 2.0 ** (scales - 127).repeat_interleave(32, 1)
    assert out.tolist() == (a @ b.float()).tolist()


def test_descriptors_pad_and_clip():
    @triton.jit
    def copy(source, out):
        target = tl.make_tensor_descriptor(out, [12, 16], [16, 1], [16, 16])
        target.store([0, 0], source.load([4, 4]))

    x, out = torch.rand(10, 12), torch.ones(16, 16)
    copy[1,](TensorDescriptor.from_tensor(x, [16, 16]), out)
    assert out[:12].equal(torch.nn.functional.pad(x[4:, 4:], (0, 8, 0, 6))) and out[12:].all()


@pytest.mark.filterwarnings("ignore:.*make_block_ptr")
def test_block_pointers():
    @triton.jit
    def add_halves(x, out):
        block = tl.make_block_ptr(x, (8, 27), (27, 1), (0, 0), (8, 16), (1, 0))
        rest = tl.load(tl.advance(block, (0, 16)), boundary_check=(1,), padding_option="zero")
        tl.store(out + square(8, 16), tl.load(block) + rest)

    x, out = torch.rand(8, 27), torch.zeros(8, 16)
    add_halves[1,](x, out)
    assert out.equal(x[:, :16] + torch.nn.functional.pad(x[:, 16:], (0, 5)))


def test_a_spin_lock_and_an_early_return():
    @triton.jit
    def count(lock, totals, limit):
        if tl.program_id(0) >= limit:
            return
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        places = totals + tl.arange(0, 4)
        tl.store(places, tl.load(places) + tl.program_id(0))
        tl.atomic_xchg(lock, 0)

    totals = torch.zeros(4)
    count[60,](torch.zeros(1, dtype=torch.int32), totals, 50)
    assert totals.tolist() == [sum(range(50))] * 4


def test_random_bits_are_philox():
    @triton.jit
    def draw(out):
        tl.store(out + tl.arange(0, 2), tl.randint(0, tl.arange(0, 2)))

    draw[1,](out := torch.zeros(2, dtype=torch.int32))
    assert out[0] == 0x6627E8D5  # Random123's known answer for a zero counter and key


def test_a_table_of_pointers_and_a_tuple():
    @triton.jit
    def total(table, pair):
        row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        tl.atomic_add(pair[0], tl.sum(tl.load(row + tl.arange(0, 4))) * pair[1])

    rows, out = [torch.ones(4), torch.full((4,), 2.0)], torch.zeros(1)
    total[2,](torch.tensor([each.data_ptr() for each in rows]), (out, 0.5))
    assert out.item() == 6


def test_printing(capfd):
    @triton.jit
    def show(x):
        tl.device_print("50%", tl.load(x + tl.arange(0, 2)))

    show[1,](torch.tensor([3, -4]))
    lines = ["pid (0, 0, 0) idx (0) 50%: 3", "pid (0, 0, 0) idx (1) 50%: -4"]
    assert capfd.readouterr().out.splitlines() == lines
