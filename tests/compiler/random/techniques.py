"""What a program's PTX shows of the techniques that the compiler used. Add a row for a new one."""

import re

TECHNIQUES = {
    "mma.sync": r"\bmma\.sync",
    "block scales": r"\.block_scale",
    "wgmma": r"wgmma\.mma_async",
    "wgmma left in flight": r"wgmma\.wait_group\.sync\.aligned [1-9]",
    "a deferred product": r"pmevent",
    "cp.async": r"cp\.async\.c[ag]",
    "copies of part of a vector": r"cp\.async\.c[ag].*, \d+, %r",
    # A wait that leaves later copies in flight. This misses the shortest pipelines.
    "pipelined cp.async": r"cp\.async\.wait_group [1-9]",
    "ldmatrix": r"ldmatrix",
    "stmatrix": r"stmatrix",
    "mbarrier": r"mbarrier\.",
    "TMA": r"cp\.async\.bulk\.tensor",
    "TMA stores": r"cp\.async\.bulk\.tensor\.\dd\.global",
    "maps built in a loop": r"(?s)try_wait((?!setmaxnreg|atom).)*?tensormap\.replace",
    "maps from the host": r"prefetch\.tensormap",
    "maps built by the block": r"tensormap\.replace",
    "setmaxnreg": r"setmaxnreg",
    "clusters": r"\.reqnctapercluster",
    "multicast": r"multicast::cluster",
    "tcgen05": r"tcgen05\.mma",
    "a left operand in tensor memory": r"tcgen05\.mma\S* \[%r\d+\], \[",
    "products by warpgroup": r"bar\.sync %r",
    "pairs of f32": r"\.f32x2",
    "an issuer": r"\.reqntid (288|416)",
    "scales in tensor memory": r"tcgen05\.cp",
    "pairs": r"cta_group::2",
    "local memory": r"\bst\.local",
}


def techniques_in(ptx):
    return [name for name, pattern in TECHNIQUES.items() if re.search(pattern, ptx)]
