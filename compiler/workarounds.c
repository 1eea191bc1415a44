/* Decides which of the assemblers' faults a compile must reckon with. */
#include "compiler/workarounds.h"

static const FaultInfo faults[] = {
#define X(id, first_sm, last_sm, fixed_in, remedy, symptom) \
    {first_sm, last_sm, fixed_in, REMEDY_##remedy, symptom},
    ASSEMBLER_FAULTS(X)
#undef X
};

const FaultInfo *fault_info(Fault fault) {
    return &faults[fault];
}

bool fault_may_strike(Fault fault, const Target *target, AssemblerPromise promise) {
    const FaultInfo *info = &faults[fault];
    bool may_reach_later_chips = !promise.for_target_only && !target->suffix;
    return promise.release < info->fixed_in && target->sm <= info->last_sm &&
           (target->sm >= info->first_sm || may_reach_later_chips);
}

Features features_refused(const Target *target, AssemblerPromise promise) {
    bool is_too_old = promise.release && promise.release < LARGE_SHARED_RELEASE;
    /* Clusters need PTX 9.0, of the same release, and TMA's rings are planned for its memory. */
    Features newer = FEATURE_LARGE_SHARED | FEATURE_TMA | FEATURE_CLUSTERS;
    /* tcgen05's scaled products need PTX 8.8. */
    if (target->features & FEATURE_TCGEN05)
        newer |= FEATURE_SCALED_MMA;
    return is_too_old ? target->features & newer : 0;
}

uint32_t lowest_equivalent_release(const Target *target, AssemblerPromise promise) {
    AssemblerPromise any = {.for_target_only = promise.for_target_only};
    uint32_t lowest = 0;
    for (Fault fault = 0; fault < FAULT_COUNT; fault++) {
        bool is_lifted =
            fault_may_strike(fault, target, any) && !fault_may_strike(fault, target, promise);
        if (is_lifted && faults[fault].remedy == REMEDY_SAFE_FORM &&
            faults[fault].fixed_in > lowest)
            lowest = faults[fault].fixed_in;
    }
    return lowest;
}
