/* Gathers the forms that a launch uses: see forms.h. */
#include "tests/tools/ptxsim/machine/forms.h"

#include <ctype.h>
#include <stdarg.h>

enum { FORM_BYTES = 200 };

static bool is_calibrated(const char *form) {
    for (const char *const *known = CALIBRATED_FORMS; *known; known++)
        if (!strcmp(*known, form))
            return true;
    return false;
}

void note_form(Warp *warp, unsigned lane, const char *format, ...) {
    Launch *launch = warp->launch;
    char form[FORM_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(form, sizeof form, format, arguments);
    va_end(arguments);
    for (uint32_t i = 0; i < launch->forms.count; i++)
        if (!strcmp(launch->forms.items[i], form))
            return;
    if (launch->is_strict && !is_calibrated(form))
        fail(warp, lane, SIM_FAULT_PTX, "this form is not calibrated: %s", form);
    *APPEND(launch->forms) = pool_string(&launch->pool, form, strlen(form));
}

/* Counts of registers (.x16), ranks (.3d) and cache hints are no part of a form. */
static bool is_detail(const char *word) {
    bool is_rank = isdigit((unsigned char)word[1]) && word[2] == 'd';
    return word[1] == 'x' || is_rank || !strncmp(word, ".L2::", strlen(".L2::"));
}

void note_opcode_form(Warp *warp, unsigned lane, const Opcode *op) {
    char form[FORM_BYTES] = "";
    size_t length = 0;
    for (const char *word = op->text; *word;) {
        size_t size = 1 + strcspn(word + 1, ".");
        if (!is_detail(word) && length + size < sizeof form) {
            memcpy(form + length, word, size);
            length += size;
        }
        word += size;
    }
    note_form(warp, lane, "%s", form);
}
