/* Feeds a file to inih, and names the line that is wrong. */
#include "server/lines.h"

#include "protocol/value.h"

#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#define MAX_LINE_BYTES 8192

typedef struct {
    FILE *file;
    LinesSyntax syntax;
    LineReader *read_line;
    void *context;
    char *buffer;
    size_t capacity;
    int number;
    const char *wrong;
} Lines;

static const char *check_text(const char *line, size_t size) {
    if (strlen(line) < size)
        return "this is not UTF-8 text: save it as that, and not as UTF-16";
    const char *end = line + strcspn(line, "\r");
    return end[strspn(end, "\r\n")] ? "a carriage return is in the middle of the line" : NULL;
}

/* Left to itself, inih would cut a long line in two, and take an indented one as more of the
 * value before it. */
static char *next_line(char *out, int room, void *stream) {
    Lines *lines = stream;
    ssize_t size = lines->wrong ? -1 : getline(&lines->buffer, &lines->capacity, lines->file);
    if (size < 0)
        return NULL;
    lines->number++;
    lines->wrong = check_text(lines->buffer, (size_t)size);
    const char *line = value_skip_mark(lines->buffer);
    line += strspn(line, " \t");
    const char *empty_name = lines->syntax == LINES_PLAIN ? "= " : "";
    if (!lines->wrong && snprintf(out, (size_t)room, "%s%s", empty_name, line) >= room)
        lines->wrong = "the line is too long";
    return lines->wrong ? NULL : out;
}

static int take_line(void *stream, const char *section, const char *name, const char *text) {
    Lines *lines = stream;
    if (*section && strcmp(section, "kilnd") != 0) {
        lines->wrong = "it is under a [section] other than [kilnd]: give each server its own file";
    } else if (lines->syntax == LINES_NAMED || !value_is_last(text)) {
        char copy[MAX_LINE_BYTES];
        snprintf(copy, sizeof copy, "%s", text);
        lines->wrong = lines->read_line(lines->context, name, copy);
        explicit_bzero(copy, sizeof copy);
    }
    return !lines->wrong;
}

bool lines_read(const char *path, LinesSyntax syntax, LineReader *read_line, void *context,
                Problem *problem) {
    Lines lines = {fopen(path, "re"), syntax, read_line, context};
    if (!lines.file)
        return problem_set(problem, "cannot read %s: %s", path, strerror(errno));
#ifdef KILN_HAS_INI_MAX_LINE
    ini_max_line = MAX_LINE_BYTES;
#endif
    int first_wrong = ini_parse_stream(next_line, &lines, take_line, &lines);
    bool is_whole = first_wrong == 0 && !lines.wrong && feof(lines.file);
    if (first_wrong > 0 && (first_wrong < lines.number || !lines.wrong))
        problem_set(problem, "%s:%d: write NAME = VALUE, such as cache-size = 2G", path,
                    first_wrong);
    else if (lines.wrong)
        problem_set(problem, "%s:%d: %s", path, lines.number, lines.wrong);
    else if (!is_whole)
        problem_set(problem, "cannot read %s: %s", path, strerror(errno));
    if (lines.buffer)
        explicit_bzero(lines.buffer, lines.capacity);
    free(lines.buffer);
    fclose(lines.file);
    return is_whole;
}
