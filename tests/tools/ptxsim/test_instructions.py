"""Single instructions on their edge cases, with answers worked out from the PTX manual."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from support.running import Launcher

# Operands a, b and c are in registers of each width: %ha is 16 bits, %ra 32 and %da 64.
TEMPLATE = """
.version 8.8
.target sm_120a
.address_size 64
.visible .entry apply(.param .u64 rows) {{
    .reg .pred %p, %q;
    .reg .b8 %b;
    .reg .b16 %h, %ha, %hb, %hc;
    .reg .b32 %r, %ra, %rb, %rc, %t;
    .reg .b64 %d, %da, %db, %dc, %row;
    ld.param.u64 %row, [rows];
    mov.u32 %t, %ctaid.x;
    mov.u32 %r, %ntid.x;
    mad.lo.u32 %t, %t, %r, %tid.x;
    mad.wide.u32 %row, %t, 24, %row;
    ld.global.u64 %da, [%row];    cvt.u32.u64 %ra, %da;    cvt.u16.u64 %ha, %da;
    ld.global.u64 %db, [%row+8];  cvt.u32.u64 %rb, %db;    cvt.u16.u64 %hb, %db;
    ld.global.u64 %dc, [%row+16]; cvt.u32.u64 %rc, %dc;    cvt.u16.u64 %hc, %dc;
    {code};
    {widen};
    st.global.u64 [%row], %d;
}}
"""
WIDEN = {"%h": "cvt.u64.u16 %d, %h", "%r": "cvt.u64.u32 %d, %r", "%d": ""}
WIDEN |= {"%b": "cvt.u64.u8 %d, %b", "%p": "selp.u64 %d, 1, 0, %p"}
NAN, INF, ONE = 0x7FFFFFFF, 0x7F800000, 0x3F800000


def f32(value):
    return int(np.float32(value).view(np.uint32))


def f64(value):
    return int(np.float64(value).view(np.uint64))


@pytest.fixture
def apply(tmp_path):
    """Runs code on rows of operands, and gives the first operand of its last instruction."""

    def run(code, rows):
        table = np.array([[*(x % 2**64 for x in row), 0, 0][:3] for row in rows], np.uint64)
        ptx = TEMPLATE.format(code=code, widen=WIDEN[code.split(";")[-1].split()[1][:2]])
        block = math.gcd(len(rows), 256)
        Launcher(tmp_path)(ptx, table, block=block, grid=len(rows) // block)
        return table[:, 0].copy()

    return run


# The code, then pairs of operands and result.
EXAMPLES = [
    ("add.sat.s32 %r, %ra, %rb", (2**31 - 1, 1), 2**31 - 1, (-(2**31), -1), 2**31),
    ("mul.hi.s64 %d, %da, %db", (-1, 1), 2**64 - 1, (2**62, 4), 1),
    ("mul.hi.u16 %h, %ha, %hb", (0xFFFF, 0xFFFF), 0xFFFE),
    ("mad.wide.s32 %d, %ra, %rb, %dc", (-2, 3, 2**40), 2**40 - 6),
    ("div.s32 %r, %ra, %rb", (-7, 2), 2**32 - 3, (2**31, -1), 2**31),
    ("rem.s16 %h, %ha, %hb", (-7, 2), 0xFFFF, (7, -2), 1),
    ("sub.cc.u32 %r, %ra, %rb; subc.u32 %r, %rc, 0", (0, 1, 5), 4, (1, 1, 5), 5),
    ("mad.lo.cc.u32 %r, %ra, %rb, %rc; madc.hi.u32 %r, %ra, %rb, 0", (-1, -1, -1), 2**32 - 1),
    ("max.s16x2 %r, %ra, %rb", (0x8000_0001, 0x0002_FFFF), 0x0002_0001),
    ("dp4a.s32.u32 %r, %ra, %rb, %rc", (0xFF01, 0xFF02, 300), 47),
    ("shl.b32 %r, %ra, %rb", (1, 32), 0, (1, 31), 2**31),
    ("shr.s16 %h, %ha, %rb", (0x8000, 99), 0xFFFF, (0x14000, 14), 1),
    ("shf.l.wrap.b32 %r, %ra, %rb, %rc", (0x8000_0000, 1, 33), 3),
    ("shf.r.clamp.b32 %r, %ra, %rb, %rc", (2, 7, 99), 7, (2, 7, 1), 0x8000_0001),
    (
        "bfe.s32 %r, %ra, %rb, %rc",
        (0x80, 4, 4),
        2**32 - 8,
        (2**31, 40, 4),
        2**32 - 1,
        (-1, 3, 0),
        0,
    ),
    ("bfi.b32 %r, %ra, %rb, %rc, 8", (0x1FF, 1, 28), 0xF000_0001, (1, 5, 32), 5),
    ("bfind.s32 %r, %ra", (-1,), 2**32 - 1, (-5,), 2, (8,), 3),
    ("bfind.shiftamt.u32 %r, %ra", (1,), 31, (0,), 2**32 - 1),
    ("clz.b64 %r, %da", (0,), 64, (1,), 63),
    ("prmt.b32 %r, %ra, %rb, %rc", (0x0403_8201, 0x0807_0605, 0x7940), 0x08FF_0501),
    ("lop3.b32 %r, %ra, %rb, %rc, 0x6A", (0xF0, 0xCC, 0xAA), 0x6A),
    ("mov.b32 {%hb, %h}, %ra; mov.b32 %r, {%h, 0x1234}", (0xABCD_0000,), 0x1234_ABCD),
    ("setp.lt.s16 %p, %ha, %hb", (0x8000, 0), 1, (0x10000, 0), 0),
    ("setp.ne.f32 %p, %ra, %rb", (NAN, 0), 0, (2**31, 0), 0, (1, 0), 1),
    ("setp.eq.u32 %q, %rc, 0; setp.geu.and.f32 %p, %ra, %rb, !%q", (NAN, 0, 1), 1, (0, 0, 0), 0),
    ("set.lt.u32.f16x2 %r, %ra, %rb", (0x3C00_0000, 0x0000_3C00), 0x0000_FFFF),
    ("min.f32 %r, %ra, %rb", (NAN, ONE), ONE, (0, 2**31), 2**31, (2**31, 0), 2**31),
    ("max.NaN.f32 %r, %ra, %rb", (0x7FC00001, ONE), NAN, (2**31, 0), 0),
    ("max.f32 %r, %ra, %rb, %rc", (0, NAN, ONE), ONE),
    ("add.ftz.f32 %r, %ra, %rb", (1, 1), 0, (0x00800001, 0x80800000), 0),
    ("add.rm.f32 %r, %ra, %rb", (ONE, ONE + 2**31), 2**31),
    ("add.sat.f32 %r, %ra, %rb", (ONE, ONE), ONE, (NAN, 0), 0),
    ("add.rp.f64 %d, %da, %db", (f64(1), 1), f64(1) + 1),
    ("fma.rn.relu.f16x2 %r, %ra, %rb, %rc", (0xBC00_3C00, 0x4000_4000, 0), 0x0000_4000),
    ("add.rn.f32.bf16 %r, %ha, %rb", (0x4000, f32(2**-22)), f32(2) + 1),
    ("add.rn.f32.bf16 %r, %ha, 0f3F800001", (0xBF80,), f32(2**-23)),
    ("sub.rz.f32.f16 %r, %ha, %rb", (0x3C00, f32(2**-30)), ONE - 1),
    ("fma.rn.f32.f16 %r, %ha, %hb, %rc", (0x3C01, 0x3C01, f32(-1)), f32(2**-9 + 2**-20)),
    ("testp.subnormal.f32 %p, %ra", (1,), 1, (0,), 0, (ONE,), 0),
    ("copysign.f32 %r, %ra, %rb", (2**31, ONE), ONE + 2**31),
    ("cvt.s32.s8 %r, %ha", (0x180,), 2**32 - 128),
    ("cvt.sat.u8.s32 %h, %ra", (-5,), 0, (300,), 255),
    ("cvt.rni.s32.f32 %r, %ra", (f32(2.5),), 2, (NAN,), 0, (INF,), 2**31 - 1, (f32(-3e9),), 2**31),
    ("cvt.rzi.u64.f64 %d, %da", (f64(-1),), 0, (f64(2**64),), 2**64 - 1, (f64("nan"),), 2**63),
    ("cvt.rn.f32.u64 %r, %da", (2**63 + 2**39 + 1,), f32(2**63) + 1, (2**63 + 2**39,), f32(2**63)),
    ("cvt.rm.f64.s64 %d, %da", (-(2**53) - 1,), f64(-(2**53) - 2)),
    ("cvt.rmi.f32.f32 %r, %ra", (f32(-0.5),), f32(-1)),
    ("cvt.rz.f16.f32 %h, %ra", (f32(1e9),), 0x7BFF, (INF,), 0x7C00),
    ("cvt.rn.satfinite.bf16.f32 %h, %ra", (INF,), 0x7F7F, (NAN,), 0x7FFF),
    ("cvt.rn.bf16x2.f32 %r, %ra, %rb", (0x3F808000, 0x3F818000), 0x3F80_3F82),
    ("cvt.rna.tf32.f32 %r, %ra", (0x3F801000,), 0x3F802000),
    ("cvt.rn.tf32.f32 %r, %ra", (0x3F801000,), ONE),
    ("cvt.rn.satfinite.e4m3x2.f32 %h, %ra, %rb", (INF, NAN), 0x7E7F, (f32(2**-9), ONE), 0x0138),
    ("cvt.rn.satfinite.e5m2x2.f16x2 %h, %ra", (0xFC00_3C80,), 0xFB3C),
    ("cvt.rn.f16x2.e4m3x2 %r, %ha", (0x7E01,), 0x5F00_1800),
    ("cvt.rn.satfinite.e2m1x2.f32 %b, %ra, %rb", (f32(2.5), f32(-9)), 0x4F, (NAN, f32(0.5)), 0x71),
    ("cvt.rp.satfinite.ue8m0x2.f32 %h, %ra, %rb", (f32(3), INF), 0x81FE, (ONE, NAN), 0x7FFF),
    ("cvt.rn.bf16x2.ue8m0x2 %r, %ha", (0x7F00,), 0x3F80_0040),
    ("ex2.approx.f32 %r, %ra", (0,), ONE, (INF + 2**31,), 0, (INF,), INF),
    ("div.approx.f32 %r, %ra, %rb", (f32(2**127), f32(2**127)), 0),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda row: row[0].split(";")[-1].split()[0])
def test_edge_cases(apply, example):
    code, *pairs = example
    assert list(map(hex, apply(code, pairs[::2]))) == list(map(hex, pairs[1::2]))


def rounded(exact, fraction_bits, lowest_exponent, mode):
    exponent = max(math.floor(math.log2(abs(exact))), lowest_exponent) if exact else 0
    exponent -= exponent > lowest_exponent and abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (exponent - fraction_bits)
    return {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](
        exact / step
    ) * step


@pytest.mark.parametrize(
    "kind, register, mode",
    [(np.float16, "%h", "rn")]
    + [
        (*pair, mode)
        for pair in ((np.float32, "%r"), (np.float64, "%d"))
        for mode in ("rn", "rz", "rm", "rp")
    ],
)
def test_fused_multiply_add_rounds_once(apply, kind, register, mode):
    rng, limits = np.random.default_rng(7), np.finfo(kind)
    scales = 2.0 ** rng.integers(-3 * limits.nmant // 2, 4, (512, 3))
    rows = (rng.standard_normal((512, 3)) * scales).astype(kind)
    bits = f"u{rows.itemsize}"
    code = f"fma.{mode}.f{limits.bits} {register}, {register}a, {register}b, {register}c"
    got = apply(code, rows.view(bits).tolist()).astype(bits).view(kind)
    exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in rows.tolist()]
    assert got.tolist() == [rounded(x, limits.nmant, limits.minexp, mode) for x in exact]


def test_every_half_and_the_ties_between_them_convert(apply):
    halves = np.arange(0x7C00, dtype=np.uint16)
    wide = apply("cvt.f32.f16 %r, %ha", [[h] for h in halves.tolist()]).astype(np.uint32)
    assert (wide.view(np.float32) == halves.view(np.float16)).all()
    nearby = np.concatenate([wide + offset for offset in (0xFFF, 0x1000, 0x1001)])
    got = apply("cvt.rn.f16.f32 %h, %ra", [[x] for x in nearby.tolist()])
    with np.errstate(over="ignore"):
        assert (got == nearby.view(np.float32).astype(np.float16).view(np.uint16)).all()


@pytest.mark.parametrize(
    "name, function, relative, absolute",
    [
        ("ex2", np.exp2, 2**-22, 0),
        ("lg2", np.log2, 0, 2**-22),
        ("rcp", np.reciprocal, 2**-23, 0),
        ("sqrt", np.sqrt, 2**-23, 0),
        ("rsqrt", lambda x: x**-0.5, 2**-22.9, 0),
        ("sin", np.sin, 0, 2**-20.5),
        ("cos", np.cos, 0, 2**-20.5),
        ("tanh", np.tanh, 2**-11, 0),
    ],
)
def test_approximations_use_their_error_and_no_more(apply, name, function, relative, absolute):
    x = np.repeat(np.linspace(0.5, 2, 512, dtype=np.float32), 2)
    rows = list(itertools.zip_longest(x.view(np.uint32).tolist()))
    got = apply(f"{name}.approx.f32 %r, %ra", rows).astype(np.uint32).view(np.float32)
    exact = function(x.astype(float))
    share = abs(got - exact) / (relative * abs(exact) + absolute)
    assert 0.8 < share.max() <= 1
    assert (got[::2] == got[1::2]).all()
