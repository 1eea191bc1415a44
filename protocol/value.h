/* One value in a file that a person wrote, such as a setting or a token. It may be in quotes, and
 * a comment may follow it. There are no escapes.
 *
 *     /fast/disk   # bare: the comment starts at a # that follows a space
 *     "a # b"      # quoted: everything up to the closing quote
 */
#ifndef KILN_PROTOCOL_VALUE_H
#define KILN_PROTOCOL_VALUE_H

#include <stdbool.h>

typedef struct {
    char *text; /* empty when only spaces or a comment were left */
    char quote; /* the mark around it, or 0 */
} FileValue;

typedef enum { VALUE_WORD, VALUE_REST_OF_LINE } ValueExtent;

/* Terminates the next value in place, and moves `line` past it. Returns null, or what is wrong. */
const char *value_take(char **line, ValueExtent extent, FileValue *value);

/* Whether only spaces or a comment are left. */
bool value_is_last(const char *rest);

/* What follows UTF-8's byte order mark, which some editors put at the start of a file. */
char *value_skip_mark(char *text);

#endif
