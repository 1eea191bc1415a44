/* Which targets and PTX versions each assembler knows. Releases are numbered as CUDA numbers them:
 * 13020 is 13.2. */
#ifndef KILN_SERVER_ASSEMBLER_TARGETS_H
#define KILN_SERVER_ASSEMBLER_TARGETS_H

#include "compiler/target.h"

#define RELEASE_MAJOR(release) ((release) / 1000)
#define RELEASE_MINOR(release) ((release) % 1000 / 10)

/* False only where the release is known to lack it. */
bool release_has_target(uint32_t release, const char *arch);

/* `version` is 87 for PTX 8.7, and 0 when unknown. */
bool release_reads_ptx(uint32_t release, uint32_t version);

#endif
