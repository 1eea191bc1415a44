/* Keeps users' bytes harmless in replies, terminals and JSON, and reads sizes and durations. */
#include "protocol/protocol.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

/* The length of the character at `bytes`, or 0 if it is not well-formed UTF-8. */
static size_t decode_character(const uint8_t *bytes, size_t available, uint32_t *character) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *character = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || length > available)
        return 0;
    *character &= 0x7fu >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *character = *character << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *character >= 0xd800 && *character < 0xe000;
    return *character < smallest[length] || *character > 0x10ffff || surrogate ? 0 : length;
}

static bool needs_escape(uint32_t character, EscapeMode mode) {
    bool control = character < 0x20 || (character >= 0x7f && character < 0xa0);
    switch (mode) {
    case ESCAPE_INVALID:
        return false;
    case ESCAPE_CONTROL:
        return control && character != '\n' && character != '\t';
    case ESCAPE_LINE:
        return control;
    case ESCAPE_JSON:
        return control || character == '"' || character == '\\' || character == '<';
    }
    return true;
}

static void append_json_escape(Writer *writer, uint32_t character) {
    if (character == '\n')
        writer_append(writer, "\\n", 2);
    else if (character == '\t')
        writer_append(writer, "\\t", 2);
    else if (character == '"' || character == '\\')
        writer_printf(writer, "\\%c", (char)character);
    else
        writer_printf(writer, "\\u%04x", character);
}

static void append_byte_escape(Writer *writer, uint8_t byte, EscapeMode mode) {
    static const char digits[] = "0123456789abcdef";
    char escape[] = {'\\', '\\', 'x', digits[byte >> 4], digits[byte & 15]};
    size_t skipped = mode == ESCAPE_JSON ? 0 : 1;
    writer_append(writer, escape + skipped, sizeof escape - skipped);
}

void text_escape(Writer *writer, Span text, EscapeMode mode) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        uint32_t character;
        size_t length = decode_character(bytes + at, text.size - at, &character);
        if (length && !needs_escape(character, mode)) {
            at += length;
            continue;
        }
        writer_append(writer, bytes + copied, at - copied);
        if (length && mode == ESCAPE_JSON) {
            append_json_escape(writer, character);
            at += length;
        } else {
            append_byte_escape(writer, bytes[at++], mode);
        }
        copied = at;
    }
    if (copied < text.size)
        writer_append(writer, bytes + copied, text.size - copied);
}

static void append_json_string(Writer *writer, Span text) {
    writer_append(writer, "\"", 1);
    text_escape(writer, text, ESCAPE_JSON);
    writer_append(writer, "\"", 1);
}

void text_json(Writer *writer, const msgpack_object *value) {
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
    case MSGPACK_OBJECT_EXT:
        writer_printf(writer, "null");
        break;
    case MSGPACK_OBJECT_BOOLEAN:
        writer_printf(writer, "%s", value->via.boolean ? "true" : "false");
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        writer_printf(writer, "%" PRIu64, value->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        writer_printf(writer, "%" PRId64, value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        if (isfinite(value->via.f64))
            writer_printf(writer, "%.15g", value->via.f64);
        else
            writer_printf(writer, "null");
        break;
    case MSGPACK_OBJECT_STR:
    case MSGPACK_OBJECT_BIN:
        append_json_string(writer, value_bytes(value));
        break;
    case MSGPACK_OBJECT_ARRAY:
        writer_append(writer, "[", 1);
        for (uint32_t i = 0; i < value->via.array.size; i++) {
            writer_append(writer, ", ", i ? 2 : 0);
            text_json(writer, &value->via.array.ptr[i]);
        }
        writer_append(writer, "]", 1);
        break;
    case MSGPACK_OBJECT_MAP:
        writer_append(writer, "{", 1);
        for (uint32_t i = 0; i < value->via.map.size; i++) {
            writer_append(writer, ", ", i ? 2 : 0);
            append_json_string(writer, value_bytes(&value->via.map.ptr[i].key));
            writer_append(writer, ": ", 2);
            text_json(writer, &value->via.map.ptr[i].val);
        }
        writer_append(writer, "}", 1);
        break;
    }
}

uint64_t text_hash(Span text) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < text.size; i++)
        hash = (hash ^ (unsigned char)text.data[i]) * 0x100000001B3;
    return hash;
}

typedef struct {
    const char *suffix;
    uint64_t scale;
} Unit;

static bool parse_quantity(const char *text, const Unit *units, uint64_t *quantity) {
    size_t digits = strspn(text, "0123456789.");
    char *end;
    errno = 0;
    long double number = strtold(text, &end);
    if (digits == 0 || end != text + digits || errno)
        return false;
    end += strspn(end, " ");
    for (; units->suffix; units++) {
        if (strcasecmp(end, units->suffix) == 0 && number * units->scale < 0x1p63L) {
            *quantity = (uint64_t)(number * units->scale + 0.5L);
            return true;
        }
    }
    return false;
}

bool text_parse_size(const char *text, uint64_t *size_bytes) {
    static const Unit units[] = {
        {"", 1},
        {"B", 1},
        {"K", 1 << 10},
        {"KB", 1 << 10},
        {"KiB", 1 << 10},
        {"M", 1 << 20},
        {"MB", 1 << 20},
        {"MiB", 1 << 20},
        {"G", 1 << 30},
        {"GB", 1 << 30},
        {"GiB", 1 << 30},
        {"T", 1ull << 40},
        {"TB", 1ull << 40},
        {"TiB", 1ull << 40},
        {0},
    };
    return parse_quantity(text, units, size_bytes);
}

bool text_parse_duration(const char *text, uint64_t *duration_ms) {
    static const Unit units[] = {
        {"", 1000}, {"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", 3600000}, {"d", 86400000}, {0},
    };
    return parse_quantity(text, units, duration_ms);
}
