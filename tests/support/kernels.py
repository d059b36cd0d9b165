"""cuTile kernels that the tests of several optimisations launch."""

import cuda.tile as ct

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def product(a, b, out, M: Int, N: Int, K: Int):
    total = ct.zeros((M, N), ct.float32)
    for k in range(ct.cdiv(a.shape[1], K)):
        left = ct.load(a, (ct.bid(0), k), (M, K), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (K, N), padding_mode=ZERO), total)
    ct.store(out, (ct.bid(0), ct.bid(1)), total)


@ct.kernel
def k_loop_product(a, b, out, M: Int, N: Int, K: Int, FRESH: ct.Constant[bool]):
    place = ct.bid(0), ct.bid(1)
    total = ct.zeros((M, N), out.dtype) if FRESH else ct.load(out, place, (M, N))
    for k in range(ct.cdiv(a.shape[1], K)):
        left = ct.load(a, (place[0], k), (M, K), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, place[1]), (K, N), padding_mode=ZERO), total)
    ct.store(out, place, total)


@ct.kernel
def biased_product(a, b, bias, out, M: Int, N: Int, K: Int):
    row, column = ct.bid(0), ct.bid(1)
    total = ct.zeros((M, N), out.dtype)
    for k in range(ct.cdiv(a.shape[1], K)):
        left = ct.load(a, (row, k), (M, K), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, column), (K, N), padding_mode=ZERO), total)
    ct.store(out, (row, column), total + ct.load(bias, (column,), (N,), padding_mode=ZERO))


def short_product(a, b, out):
    total = ct.zeros((16, 128), ct.float32)
    for k in range(ct.cdiv(a.shape[1], 32)):
        left = ct.load(a, (ct.bid(0), k), (16, 32), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (32, 128), padding_mode=ZERO), total)
    ct.store(out, (ct.bid(0), ct.bid(1)), total)


def softmax(x, out):
    values = ct.load(x, (ct.bid(0), 0), (1, 1024), padding_mode=ct.PaddingMode.NEG_INF)
    weights = ct.exp(values - ct.max(values))
    ct.store(out, (ct.bid(0), 0), weights / ct.sum(weights))


def add_rows(x, y, out, ROWS: Int):
    place, shape = (ct.bid(0), ct.bid(1)), (ROWS, 256)
    ct.store(out, place, ct.load(x, place, shape) + ct.load(y, place, shape))


def weighted_sums(x, weight, out, ROWS: Int, WIDTH: Int):
    sums = ct.zeros((ROWS, WIDTH), ct.float32)
    for k in range(ct.cdiv(x.shape[1], WIDTH)):
        tile = ct.load(x, (ct.bid(0), k), (ROWS, WIDTH), padding_mode=ZERO)
        sums += tile * ct.load(weight, (k,), (WIDTH,), padding_mode=ZERO)
    ct.store(out, (ct.bid(0), 0), sums)


def row_totals(x, out, ROWS: Int, WIDTH: Int, IS_SUM: ct.Constant[bool]):
    held = ct.zeros((ROWS, WIDTH), x.dtype)
    for k in range(ct.cdiv(x.shape[1], WIDTH)):
        held += ct.load(x, (ct.bid(0), k), (ROWS, WIDTH), padding_mode=ZERO)
    ct.store(out, (ct.bid(0),), ct.sum(held, axis=1) if IS_SUM else ct.max(held, axis=1))
