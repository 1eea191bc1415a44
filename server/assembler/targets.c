/* Tells from a target's PTX version which CUDA release brought it. */
#include "server/assembler/targets.h"

bool release_has_target(uint32_t release, const char *arch) {
    const Target *target = target_find(arch);
    if (target)
        return release_reads_ptx(release, target->ptx_version);
    /* CUDA 13 dropped the chips before Turing, and renamed sm_101 to sm_110. */
    TargetName name;
    bool was_dropped = target_parse(arch, &name) && (name.sm < 75 || name.sm == 101);
    return !was_dropped || release < 13000;
}

bool release_reads_ptx(uint32_t release, uint32_t version) {
    /* PTX 9.1 came with CUDA 13.1, and so on. Since 8.6, the 8s have been one behind. */
    uint32_t major = version / 10 + 4;
    uint32_t minor = version % 10 + (version >= 86 && version < 90 ? 1 : 0);
    return release >= major * 1000 + minor * 10;
}
