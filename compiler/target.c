/* The tables of targets and techniques. */
#include "compiler/target.h"

#include <stdlib.h>
#include <string.h>

#define KIB 1024u

enum {
    TURING = FEATURE_MMA | FEATURE_LDMATRIX,
    AMPERE = TURING | FEATURE_ASYNC_COPY | FEATURE_REDUX,
    ADA = AMPERE | FEATURE_FP8_MMA | FEATURE_FP8_CONVERT,
    HOPPER = ADA | FEATURE_STMATRIX,
    HOPPER_A = HOPPER | FEATURE_LARGE_SHARED | FEATURE_WGMMA | FEATURE_TMA | FEATURE_CLUSTERS |
               FEATURE_OVERLAP | FEATURE_HOST_MAPS,
    BLACKWELL = HOPPER,
    /* A producer role trades registers and builds maps, which no plain target can. */
    BLACKWELL_F = BLACKWELL | FEATURE_TMA | FEATURE_HOST_MAPS,
    BLACKWELL_A = BLACKWELL_F | FEATURE_LARGE_SHARED,
    /* The chips from sm_100 to sm_110 have tensor memory. */
    TENSOR_F = BLACKWELL_F | FEATURE_SCALED_MMA | FEATURE_TCGEN05 | FEATURE_ISSUER,
    TENSOR_A = TENSOR_F | FEATURE_LARGE_SHARED | FEATURE_CLUSTERS | FEATURE_PAIRS,
    SM_120_F = BLACKWELL_F | FEATURE_SCALED_MMA,
    SM_120_A = BLACKWELL_A | FEATURE_SCALED_MMA,
};

static const Target targets[] = {
    {"sm_75", 75, 0, 65, TURING, 64 * KIB, 1024, 16},
    {"sm_80", 80, 0, 70, AMPERE, 163 * KIB, 2048, 32},
    {"sm_86", 86, 0, 71, AMPERE, 99 * KIB, 1536, 16},
    {"sm_87", 87, 0, 74, AMPERE, 163 * KIB, 1536, 16},
    {"sm_88", 88, 0, 90, AMPERE, 99 * KIB, 1536, 16},
    {"sm_89", 89, 0, 78, ADA, 99 * KIB, 1536, 24},
    {"sm_90", 90, 0, 78, HOPPER, 227 * KIB, 2048, 32},
    {"sm_90a", 90, 'a', 80, HOPPER_A, 227 * KIB, 2048, 32},
    {"sm_100", 100, 0, 86, BLACKWELL, 227 * KIB, 2048, 32},
    {"sm_100f", 100, 'f', 88, TENSOR_F, 227 * KIB, 2048, 32},
    {"sm_100a", 100, 'a', 86, TENSOR_A, 227 * KIB, 2048, 32},
    {"sm_103", 103, 0, 88, BLACKWELL, 227 * KIB, 2048, 32},
    {"sm_103f", 103, 'f', 88, TENSOR_F, 227 * KIB, 2048, 32},
    {"sm_103a", 103, 'a', 88, TENSOR_A, 227 * KIB, 2048, 32},
    {"sm_107", 107, 0, 94, BLACKWELL, 227 * KIB, 1024, 16},
    {"sm_107f", 107, 'f', 94, TENSOR_F, 227 * KIB, 1024, 16},
    {"sm_107a", 107, 'a', 94, TENSOR_A, 227 * KIB, 1024, 16},
    {"sm_110", 110, 0, 90, BLACKWELL, 227 * KIB, 1536, 24},
    {"sm_110f", 110, 'f', 90, TENSOR_F, 227 * KIB, 1536, 24},
    {"sm_110a", 110, 'a', 90, TENSOR_A, 227 * KIB, 1536, 24},
    {"sm_120", 120, 0, 87, BLACKWELL, 99 * KIB, 1536, 24},
    {"sm_120f", 120, 'f', 88, SM_120_F, 99 * KIB, 1536, 24},
    {"sm_120a", 120, 'a', 87, SM_120_A, 99 * KIB, 1536, 24},
    {"sm_121", 121, 0, 88, BLACKWELL, 99 * KIB, 1536, 24},
    {"sm_121f", 121, 'f', 88, SM_120_F, 99 * KIB, 1536, 24},
    {"sm_121a", 121, 'a', 88, SM_120_A, 99 * KIB, 1536, 24},
};
#define TARGET_COUNT (sizeof targets / sizeof *targets)

static const struct {
    const char *name;
    const char *summary;
} techniques[] = {
#define X(id, name, summary) {name, summary},
    TECHNIQUES(X)
#undef X
};

const Target *target_at(unsigned index) {
    return index < TARGET_COUNT ? &targets[index] : NULL;
}

bool target_parse(const char *name, TargetName *parts) {
    if (!name || strncmp(name, "sm_", 3) != 0)
        return false;
    size_t digit_count = strspn(name + 3, "0123456789");
    const char *suffix = name + 3 + digit_count;
    if (digit_count < 2 || digit_count > 3 || (*suffix && (!strchr("af", *suffix) || suffix[1])))
        return false;
    *parts = (TargetName){(unsigned)strtoul(name + 3, NULL, 10), *suffix};
    return true;
}

const Target *target_find(const char *name) {
    for (unsigned index = 0; index < TARGET_COUNT; index++) {
        if (strcmp(targets[index].name, name) == 0)
            return &targets[index];
    }
    return NULL;
}

/* A chip's targets are listed from the most portable to the most capable. */
const Target *target_of_chip(unsigned sm) {
    const Target *best = NULL;
    for (unsigned index = 0; index < TARGET_COUNT; index++) {
        if (targets[index].sm == sm)
            best = &targets[index];
    }
    return best;
}

static bool is_last_of_its_major(unsigned sm) {
    return sm == 90 || sm == 110 || sm == 121;
}

const char *target_for_cubin(const char *name) {
    const Target *target = target_find(name);
    if (!target || target->suffix || !is_last_of_its_major(target->sm))
        return name;
    return target_of_chip(target->sm)->name;
}

Features target_features(const Target *target, Features disabled) {
    if (disabled & FEATURE_MMA)
        disabled |= FEATURE_FP8_MMA | FEATURE_SCALED_MMA | FEATURE_WGMMA | FEATURE_TCGEN05;
    if (disabled & target->features & FEATURE_TCGEN05)
        disabled |= FEATURE_SCALED_MMA;
    if (disabled & target->features & (FEATURE_MMA | FEATURE_WGMMA | FEATURE_ASYNC_COPY))
        disabled |= FEATURE_TMA;
    if (disabled & FEATURE_TMA)
        disabled |= FEATURE_OVERLAP | FEATURE_HOST_MAPS;
    if (disabled & (FEATURE_TMA | FEATURE_TCGEN05))
        disabled |= FEATURE_ISSUER;
    /* A cluster with tensor memory declares enough shared memory to keep other blocks out. */
    if (disabled & FEATURE_LARGE_SHARED && target->features & ~disabled & FEATURE_TCGEN05)
        disabled |= FEATURE_CLUSTERS;
    if (disabled & (FEATURE_ISSUER | FEATURE_CLUSTERS))
        disabled |= FEATURE_PAIRS;
    return target->features & ~disabled;
}

uint32_t target_static_shared_bytes(const Target *target, Features features) {
    return features & FEATURE_LARGE_SHARED ? target->total_shared_bytes : PORTABLE_SHARED_BYTES;
}

const char *technique_name(Technique technique) {
    return techniques[technique].name;
}

const char *technique_summary(Technique technique) {
    return techniques[technique].summary;
}

Features feature_named(const char *name, size_t size) {
    for (Technique technique = 0; technique < TECHNIQUE_COUNT; technique++) {
        const char *known = techniques[technique].name;
        if (strlen(known) == size && memcmp(known, name, size) == 0)
            return 1u << technique;
    }
    return 0;
}

const char *features_parse(const char *list, Features *features) {
    for (list += strspn(list, ", "); *list; list += strspn(list, ", ")) {
        size_t size = strcspn(list, ", ");
        Features feature = feature_named(list, size);
        if (!feature)
            return list;
        *features |= feature;
        list += size;
    }
    return NULL;
}

FeaturesText features_text(Features features) {
    FeaturesText list = {""};
    char *end = list.text;
    for (Technique technique = 0; technique < TECHNIQUE_COUNT; technique++) {
        if (features & 1u << technique)
            end = stpcpy(stpcpy(end, end == list.text ? "" : ","), techniques[technique].name);
    }
    return list;
}
