"""Faults with tensor memory and tcgen05, each beside a twin that ptxsim accepts."""

import re

import numpy as np
import pytest
from ptxsim.test_asynchronous import MEET, PROXY, SYNC, wait
from support.mutation import twins
from support.running import KernelError, run_ptx

# A pair of blocks. `tile` is full of halves that are 1, and %d describes it. %m is the allocation,
# and %own the warp's lanes of it. Threads 0 and 32 may issue, and `one` awaits one arrival.
TEMPLATE = """
.version 8.8
.target sm_100a
.address_size 64
.visible .entry check(.param .u64 out) .reqntid 256 .reqnctapercluster 2 {{
    .shared .align 1024 .b8 tile[4096];
    .shared .align 8 .b64 one, two;
    .shared .align 4 .b32 word;
    .reg .pred %p, %first, %second, %low, %group, %leader;
    .reg .b32 %t, %s, %m, %own, %r<8>;
    .reg .b64 %g, %d;
    mov.u32 %t, %tid.x; mov.u32 %r0, %cluster_ctarank;
    setp.eq.u32 %first, %t, 0; setp.eq.u32 %second, %t, 32; setp.lt.u32 %low, %t, 32;
    setp.lt.u32 %group, %t, 128; setp.eq.and.u32 %leader, %r0, 0, %first;
    ld.param.u64 %g, [out]; mad.lo.u32 %r0, %r0, 256, %t; mad.wide.u32 %g, %r0, 4, %g;
    mov.u32 %s, tile; bfe.u32 %r0, %s, 4, 14; mov.b64 %d, {{%r0, 0xC0004010}};
    mad.lo.u32 %s, %t, 16, %s; mov.b32 %r0, 0x3C003C00;
    st.shared.v4.b32 [%s], {{%r0, %r0, %r0, %r0}}; fence.proxy.async;
    @%first mbarrier.init.shared.b64 [one], 1; @%first mbarrier.init.shared.b64 [two], 1;
    {}
}}
"""
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
WAIT_LOAD, WAIT_STORE = "tcgen05.wait::ld.sync.aligned;", "tcgen05.wait::st.sync.aligned;"
HAND_OVER = f"{BEFORE} {SYNC} {AFTER}"
RELINQUISH = "@%low tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
OUTPUT = "@%group st.global.u32 [%g], %r1;"
# Instruction descriptors: for 128 by 8, and the others for 128 by 16.
F16, WIDE, SCALED = 0x08020010, 0x08040010, 0x08840000


def allocate(columns=64, blocks=1):
    opcode = f"tcgen05.alloc.cta_group::{blocks}.sync.aligned.shared::cta.b32"
    return f"""@%low {opcode} [word], {columns}; {SYNC} ld.shared.u32 %m, [word];
        bfe.u32 %own, %t, 5, 2; mad.lo.u32 %own, %own, 0x200000, %m;"""


def release(columns=64, blocks=1):
    return f"@%low tcgen05.dealloc.cta_group::{blocks}.sync.aligned.b32 %m, {columns};"


def load(column=0, guard="%group", base="%own"):
    return f"@{guard} tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r1}}, [{base}+{column}];"


def store(column=0, value=0, guard="%group"):
    words = ", ".join(["%r2"] * 8)
    move = f"tcgen05.st.sync.aligned.32x32b.x8.b32 [%own+{column}], {{{words}}};"
    return f"mov.b32 %r2, {value}; @{guard} {move}"


def multiply(column=0, a="%d", descriptor=F16, adds=0, guard="%first", blocks=1, rest=""):
    operands = f"[%m+{column}], {a}, %d, {descriptor}, {adds}{rest}"
    return f"@{guard} tcgen05.mma.cta_group::{blocks}.kind::f16 {operands};"


def scale(descriptor=SCALED):
    operands = f"[%m], %d, %d, {descriptor}, [%m+16], [%m+16], 0"
    return f"@%first tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale.block32 {operands};"


def commit(barrier="one", guard="%first"):
    opcode = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64"
    return f"@{guard} {opcode} [{barrier}];"


def within(code):
    """The code has 64 columns, and must leave its products, loads and stores complete."""
    return f"{allocate()} {AFTER} {code} {BEFORE} {SYNC} {release()}"


def within_pair(code, last_meeting=MEET):
    return (
        f"{MEET} {allocate(64, 2)} {MEET} {AFTER} {code} {BEFORE} {last_meeting} {release(64, 2)}"
    )


FINISH = f"{commit()} {wait()} {AFTER}"
READ_OUT = f"{load()} {WAIT_LOAD} {OUTPUT}"
COPY = "@%first tcgen05.cp.cta_group::1.warpx4.32x128b [%m+16], %d;"
PAIR_COMMIT = """@%leader tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster\
.multicast::cluster.b64 [one], {};"""
PAIR_FINISH = f"{PAIR_COMMIT.format(3)} {wait()} {AFTER}"
PAIR_PRODUCT = multiply(descriptor=0x10040010, guard="%leader", blocks=2)

# A complaint, and code with the part that differs as «wrong¦right».
FAULTS = {
    "no release": ("exits with no tcgen05.dealloc", f"{allocate()} «¦{release()}»"),
    "a release of part": ("no allocation of 32", f"{allocate()} {release('«32¦64»')}"),
    "two releases": ("no allocation", f"{allocate()} {release()} «{release()}¦»"),
    "an odd number of columns": ("powers of two", f"{allocate('«96¦64»')} {release()}"),
    "an allocation with no permit": (
        "permit",
        f"«{RELINQUISH} {allocate()}¦{allocate()} {RELINQUISH}» {release()}",
    ),
    "allocations that grow": (
        "larger than",
        f"{allocate()} {release()} {SYNC} {allocate('«128¦32»')} {release(32)}",
    ),
    "more than there is": (
        "waits for free columns",
        f"{allocate(512)} «¦{release(512)}» {SYNC} {allocate()} {release()}",
    ),
    "a column past the allocation": ("not allocated", within(f"{load('«64¦63»')} {WAIT_LOAD}")),
    "sums past the allocation": ("not allocated", within(f"{multiply('«60¦56»')} {FINISH}")),
    "another warp's lanes": ("has lanes 32 to 63", within(f"{load(base='«%m¦%own»')} {WAIT_LOAD}")),
    "packed halves at an odd column": (
        "misaligned",
        within(f"{load('«1¦2»').replace('.b32', '.pack::16b.b32')} {WAIT_LOAD}"),
    ),
    "cells that nothing wrote": ("undefined", within(f"«¦{store()} {WAIT_STORE}» {READ_OUT}")),
    "adding to such cells": ("undefined", within(f"{multiply(adds='«1¦0»')} {FINISH} {READ_OUT}")),
    "a load before a store's wait": (
        "no tcgen05.wait stands",
        within(f"{store()} «¦{WAIT_STORE}» {READ_OUT} {WAIT_STORE}"),
    ),
    "a store before a load's wait": (
        "no tcgen05.wait stands",
        within(f"{load()} «¦{WAIT_LOAD}» {store()} {WAIT_STORE} {WAIT_LOAD}"),
    ),
    "a product beside other warps' stores": (
        "data race",
        within(f"{store()} {WAIT_STORE} {BEFORE} «¦{SYNC}» {AFTER} {multiply(adds=1)} {FINISH}"),
    ),
    "a load before the product's wait": (
        "no wait for a tcgen05.commit",
        within(f"{multiply()} {commit()} «{SYNC}¦{wait()}» {AFTER} {READ_OUT} {wait()}"),
    ),
    "a product after its commit": (
        "no wait for a tcgen05.commit",
        within(f"«{commit()} {multiply()}¦{multiply()} {commit()}» {wait()}"),
    ),
    "another thread's commit": (
        "no wait for a tcgen05.commit",
        within(f"{multiply()} {HAND_OVER} {commit(guard='«%second¦%first»')} {wait()}"),
    ),
    "two threads' products": (
        "no wait for a tcgen05.commit",
        within(
            f"{multiply()} {commit()} «¦{wait()} {AFTER}» {multiply(guard='%second')}"
            f"{commit('two', '%second')} {wait()} {wait('two')}"
        ),
    ),
    "a product from every lane": (
        "each issue",
        within(f"{multiply(guard='«%low¦%first»')} {FINISH}"),
    ),
    "an operand overwritten in flight": (
        "data race",
        within(f"{multiply()} {commit()} «{SYNC}¦{wait()}» st.shared.u32 [%s], 0; {wait()}"),
    ),
    "an operand with no proxy fence": (
        "no fence.proxy.async",
        within(f"st.shared.u32 [%s], 0; «¦{PROXY}» {HAND_OVER} {multiply()} {FINISH}"),
    ),
    "a release before a load's wait": ("no tcgen05.wait", within(f"{load()} «¦{WAIT_LOAD}»")),
    "an exit before a commit lands": ("may exit", f"{SYNC} {commit()} «¦{wait()}»"),
    "an invalidation before it lands": (
        "before the commit",
        f"{SYNC} {commit()} «¦{wait()}» {SYNC} @%first mbarrier.inval.shared.b64 [one];",
    ),
    "Hopper's descriptor": (
        "invalid shared memory descriptor",
        within(f"«and.b64 %d, %d, 0xFFFFBFFFFFFFFFFF;¦» {multiply()} {FINISH}"),
    ),
    "an address that overflows its field": (
        "invalid shared memory descriptor",
        within(f"«or.b64 %d, %d, 0x8000;¦» {multiply()} {FINISH}"),
    ),
    "sums in the wrong lanes": ("misaligned", within(f"{multiply('«0x100000¦0»')} {FINISH}")),
    "scales in only one quarter": (
        "undefined",
        within(
            f"{store(16, '0x7F7F7F7F', '«%low¦%group»')} {WAIT_STORE} {HAND_OVER} {scale()}"
            f"{FINISH} {READ_OUT}"
        ),
    ),
    "a scale of the wrong type": (
        "only blocks of 16",
        within(f"{COPY} {scale(f'«{SCALED ^ 1 << 23}¦{SCALED}»')} {FINISH}"),
    ),
    "the odd block issues": (
        "only the even block",
        within_pair(f"{PAIR_PRODUCT.replace('%leader', '«%first¦%leader»')} {PAIR_FINISH}"),
    ),
    "a commit to one block of a pair": (
        "deadlock",
        within_pair(f"{PAIR_PRODUCT} {PAIR_COMMIT.format('«1¦3»')} {wait()}"),
    ),
    "a release while the peer loads": (
        "data race|not allocated",
        within_pair(f"{PAIR_PRODUCT} {PAIR_FINISH} {READ_OUT}", f"«{SYNC}¦{MEET}»"),
    ),
    "a peer's operand at too narrow a scope": (
        "data race",
        within_pair(
            f"st.shared.u32 [%s], 0; {PROXY} {SYNC} mapa.shared::cluster.u32 %r3, two, 0;"
            "xor.pred %p, %first, %leader;"
            "@%p mbarrier.arrive«¦.release.cluster».shared::cluster.b64 _, [%r3];"
            "@!%leader bra issued; again: mbarrier.try_wait.parity.acquire.cluster.shared.b64"
            f" %p, [two], 0; @!%p bra again; issued: {AFTER} {PAIR_PRODUCT} {PAIR_FINISH}"
        ),
    ),
    "an allocation by one block of a pair": (
        "the pair's other block",
        f"{MEET} «vote.sync.any.pred %low, %leader, -1;¦»{allocate(64, 2)} {MEET} {release(64, 2)}",
    ),
}
FAULTS |= {
    name: (complaint, within(f"{multiply(descriptor=f'«{F16 ^ bits}¦{F16}»')} {FINISH}"))
    for name, complaint, bits in [
        ("a reserved bit", "reserved", 1 << 6),
        ("32 rows", "this M", 10 << 24),
        ("no columns", "this N", 1 << 17),
        ("integer sums of halves", "type of sum", 3 << 4),
        ("tf32 in a product of halves", "type of element", 2 << 7),
        ("f16 with bf16", "bf16", 1 << 10),
    ]
}

# What Triton and CUTLASS leave out, and only a strict launch asks for.
STRICT_FAULTS = {
    "no fence before a hand-over": (
        "no tcgen05.fence::before",
        within(f"{store()} {WAIT_STORE} «¦{BEFORE}» {SYNC} {AFTER} {multiply(adds=1)} {FINISH}"),
    ),
    "a fence before the wait": (
        "no tcgen05.fence::before",
        within(
            f"{load()} «{BEFORE} {WAIT_LOAD}¦{WAIT_LOAD} {BEFORE}» {SYNC} {AFTER}"
            f"{multiply()} {FINISH}"
        ),
    ),
    "a fence by one lane": (
        "no tcgen05.fence::after",
        within(f"{multiply()} {commit()} {wait()} «@%first¦» {AFTER} {READ_OUT}"),
    ),
    "a hand-over by one lane": (
        "nothing orders",
        within(
            f"{store(guard='%low')} {WAIT_STORE} {BEFORE} «¦bar.warp.sync -1;»"
            f"@%first mbarrier.arrive.shared.b64 _, [two]; {wait('two')} {AFTER}"
            f"{multiply(guard='%second')} {commit(guard='%second')} {wait()}"
        ),
    ),
    "no fence after a hand-over": (
        "no tcgen05.fence::after",
        within(f"{store()} {WAIT_STORE} {BEFORE} {SYNC} «¦{AFTER}» {multiply(adds=1)} {FINISH}"),
    ),
    "no fence after operands arrive": (
        "no tcgen05.fence::after",
        within(f"st.shared.u32 [%s], 0; {PROXY} {SYNC} «¦{AFTER}» {multiply()} {FINISH}"),
    ),
    "a register before its wait": (
        "before the tcgen05.wait::ld",
        within(f"{multiply()} {FINISH} {load()} «{OUTPUT} {WAIT_LOAD}¦{WAIT_LOAD} {OUTPUT}»"),
    ),
    "another product's sums as A": (
        "no wait for a tcgen05.commit",
        within(
            f"{multiply(16)} «¦{commit('two')} {wait('two')} {AFTER}»"
            f"{multiply(a='[%m+16]', descriptor=WIDE)} {FINISH}"
        ),
    ),
    "another thread's product in the pipeline": (
        "no wait for a tcgen05.commit",
        within(
            f"{multiply()} {commit()} «{HAND_OVER}¦{wait()} {AFTER}» {multiply(guard='%second')}"
            f"{commit('two', '%second')} {wait()} {wait('two')}"
        ),
    ),
    "an opcode that is not calibrated": (
        "not calibrated: tcgen05.cp.cta_group::1.128x128b",
        within(f"{COPY.replace('warpx4.32x128b', '«128x128b¦warpx4.32x128b»')} {FINISH}"),
    ),
    "a descriptor that is not calibrated": (
        "not calibrated: negation",
        within(f"{multiply(descriptor=f'«{F16 | 1 << 13}¦{F16}»')} {FINISH}"),
    ),
    "a pair's last barrier without some warps": (
        "not calibrated: a cluster's barrier",
        within_pair("«@!%group ret;¦»"),
    ),
    "an allocation before the peer starts": (
        "may not have started",
        f"«¦{MEET}» {allocate(64, 2)} {MEET} {release(64, 2)}",
    ),
}


def launch(code, seed=0, flags=("--strict",)):
    arguments = [np.zeros(512, np.float32)]
    return run_ptx(TEMPLATE.format(code), arguments, 2, ["--seed", str(seed), *flags]).arguments[0]


@pytest.mark.parametrize("name", FAULTS | STRICT_FAULTS)
def test_fault_and_its_mended_twin(name):
    complaint, code = (FAULTS | STRICT_FAULTS)[name]
    wrong, right = twins(code)
    for seed in range(3):
        launch(right, seed)
        with pytest.raises(KernelError, match=None if seed else re.compile(complaint)) as failure:
            launch(wrong, seed)
        assert " in thread " in str(failure.value)
    if name in STRICT_FAULTS:
        launch(wrong, flags=[])
    else:
        with pytest.raises(KernelError):
            launch(wrong, flags=[])


def test_sums_may_overwrite_the_a_of_an_earlier_product():
    products = f"{multiply(a='[%m+16]', descriptor=WIDE)} {multiply(16)}"
    code = f"{store(16, '0x40004000')} {WAIT_STORE} {HAND_OVER} {products} {FINISH} {READ_OUT}"
    assert launch(within(code))[0] == 32


def test_lanes_may_fence_and_signal_in_two_groups():
    signal = f"{BEFORE} barrier.sync 1, 128;"
    halves = f"""@!%group bra JOINED; and.b32 %r3, %t, 16; setp.eq.u32 %p, %r3, 0; @%p bra LOWER;
        {signal} bra JOINED; LOWER: {signal} JOINED:"""
    launch(f"{allocate()} {AFTER} {load()} {WAIT_LOAD} {halves} {release()}")


def test_a_kernel_has_one_size_of_group():
    with pytest.raises(KernelError, match=r"the same \.cta_group"):
        launch(f"{allocate()} {release(blocks=2)}")


def test_an_allocation_need_not_start_at_zero():
    code = within("@%first st.global.u32 [%g], %m;")
    assert [launch(code, seed).view(np.uint32)[0] for seed in (0, 1)] == [448, 0]


def test_negation_scaled_sums_and_a_mask_of_lanes():
    masked = multiply(descriptor=F16 | 1 << 13, adds="{2, 0, 0, 0}, 1", rest=", 2")
    sums = launch(within(f"{multiply()} {masked} {FINISH} {READ_OUT}"), flags=[])
    assert sums[:3].tolist() == [16 / 4 - 16, 16, 16 / 4 - 16]


def test_kilns_code_is_strict_even_without_its_comments():
    """The assembler drops them from the PTX that it puts in a cubin."""
    wrong, _ = twins(STRICT_FAULTS["no fence after a hand-over"][1])
    ptx = re.sub(r"\bout\b", "$parameter0", TEMPLATE.format(wrong))
    with pytest.raises(KernelError, match=r"no tcgen05\.fence"):
        run_ptx(ptx, [np.zeros(512, np.float32)], 2)


def test_a_lone_issuing_warp_takes_the_registers_of_four():
    ptx = TEMPLATE.format("@%group setmaxnreg.dec.sync.aligned.u32 24;")
    ptx = ptx.replace(".reqntid 256", ".reqntid 288 .maxnreg «176¦168»")
    wrong, right = twins(ptx.replace("st.shared.v4", "@%group st.shared.v4"))
    run_ptx(right, [np.zeros(512, np.float32)], 2)
    with pytest.raises(KernelError, match="over 65536 registers"):
        run_ptx(wrong, [np.zeros(512, np.float32)], 2)
