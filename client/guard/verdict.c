/* A verdict as text. */
#include "client/guard/verdict.h"

#include <stdarg.h>
#include <stdio.h>

static const char *const status_names[] = {"untested", "passed", "restricted", "rejected"};

Verdict verdict_untested(const char *format, ...) {
    Verdict verdict = {VERDICT_UNTESTED};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict.message, sizeof verdict.message, format, arguments);
    va_end(arguments);
    verdict.message[strcspn(verdict.message, "\n")] = '\0';
    return verdict;
}

void verdict_write(Writer *text, const Verdict *verdict) {
    writer_printf(text, "%s\n%s\n%s\n", status_names[verdict->status],
                  features_text(verdict->disabled).text, verdict->message);
}

bool verdict_parse(char *text, Verdict *verdict) {
    const char *status = strsep(&text, "\n");
    const char *disabled = strsep(&text, "\n");
    const char *message = strsep(&text, "\n");
    *verdict = (Verdict){0};
    if (!text || features_parse(disabled, &verdict->disabled))
        return false;
    snprintf(verdict->message, sizeof verdict->message, "%s", message);
    for (; verdict->status <= VERDICT_REJECTED; verdict->status++) {
        if (strcmp(status, status_names[verdict->status]) == 0)
            return true;
    }
    return false;
}
