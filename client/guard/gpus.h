/* Which GPUs and which driver this machine has. Starting the driver takes up to seconds, so the
 * answer is remembered until the machine, the driver or this process's view of them changes. */
#ifndef KILN_GUARD_GPUS_H
#define KILN_GUARD_GPUS_H

#include "client/lib/system.h"

#define MAX_CHIPS 16

typedef struct {
    unsigned chips[MAX_CHIPS]; /* each kind once: 90 for sm_90 */
    size_t chip_count;
    char driver[NAME_MAX + 64]; /* its library's name, size and time; empty when there is none */
    char problem[256];          /* why the driver could not list its devices; or empty */
} Gpus;

/* With `afresh`, it asks the driver whatever is remembered. */
void gpus_find(Gpus *gpus, bool afresh);

void gpus_add_chip(Gpus *gpus, unsigned sm);

#endif
