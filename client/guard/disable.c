/* Reads KILN_DISABLE. */
#include "client/guard/disable.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *disable_from_environment(Features *disabled) {
    static char message[sizeof(FeaturesText) + 160];
    const char *list = getenv("KILN_DISABLE");
    const char *unknown = list ? features_parse(list, disabled) : NULL;
    if (!unknown)
        return NULL;
    size_t size = strcspn(unknown, ", ");
    snprintf(message, sizeof message, "KILN_DISABLE names '%.*s', but the techniques are %s",
             size < 64 ? (int)size : 64, unknown, features_text(~(Features)0).text);
    return message;
}
