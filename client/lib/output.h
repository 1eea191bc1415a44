/* Output files that appear whole or not at all.
 *
 *     Output output;
 *     if (output_open(&output, path))
 *         done = output_close(&output, descriptor_write(output.descriptor, bytes));
 *
 * The bytes go to a temporary file, which then takes the place of the earlier one. Functions return
 * false with errno set. */
#ifndef KILN_CLIENT_OUTPUT_H
#define KILN_CLIENT_OUTPUT_H

#include "client/lib/system.h"

typedef struct {
    int descriptor;
    char path[PATH_MAX];      /* with symbolic links followed */
    char temporary[PATH_MAX]; /* empty when the file is written in place */
    bool was_empty;
} Output;

bool output_open(Output *output, const char *path);
/* Unless `is_whole`, leaves the earlier file as it was and errno as it is. */
bool output_close(Output *output, bool is_whole);

#endif
