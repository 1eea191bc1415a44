/* Little-endian numbers and terminated texts in stored formats. Each call advances the cursor. */
#ifndef KILN_CACHE_BYTES_H
#define KILN_CACHE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline void put_number(uint8_t **cursor, uint64_t number, size_t width_bytes) {
    for (size_t i = 0; i < width_bytes; i++)
        *(*cursor)++ = (uint8_t)(number >> (8 * i));
}

static inline uint64_t take_number(const uint8_t **cursor, size_t width_bytes) {
    uint64_t number = 0;
    for (size_t i = 0; i < width_bytes; i++)
        number |= (uint64_t)(*(*cursor)++) << (8 * i);
    return number;
}

static inline bool take_text(const uint8_t **cursor, const uint8_t *end, size_t limit_bytes,
                             const char **text) {
    const uint8_t *terminator = memchr(*cursor, '\0', (size_t)(end - *cursor));
    if (!terminator || (size_t)(terminator - *cursor) > limit_bytes)
        return false;
    *text = (const char *)*cursor;
    *cursor = terminator + 1;
    return true;
}

#endif
