/* What the self-test found on one chip. kiln-local prints it, and `kiln` stores it, as three lines:
 *
 *     restricted
 *     wgmma,stmatrix
 *     with wgmma, large_product gave c[3] = 0 instead of 12; ... */
#ifndef KILN_GUARD_VERDICT_H
#define KILN_GUARD_VERDICT_H

#include "compiler/target.h"
#include "protocol/protocol.h"

typedef enum {
    VERDICT_UNTESTED,   /* the GPU or the server was not available */
    VERDICT_PASSED,     /* every kernel is right */
    VERDICT_RESTRICTED, /* every kernel is right without some techniques */
    VERDICT_REJECTED,   /* Kiln's kernels must not be used on this chip */
} VerdictStatus;

typedef struct {
    VerdictStatus status;
    Features disabled;
    char message[2048]; /* one line: what was seen */
} Verdict;

Verdict verdict_untested(const char *format, ...) __attribute__((format(printf, 1, 2)));

void verdict_write(Writer *text, const Verdict *verdict);
/* False for text that is damaged or cut short. It changes the text. */
bool verdict_parse(char *text, Verdict *verdict);

#endif
