/* Seeing through scripts, to the files that really run. */
#include "protocol/program.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_SCRIPT_BYTES 16384
#define MAX_FORWARDS 8
#define DECLARATION "\n# kiln-depends:"
#define BLANKS " \t"

static ssize_t read_start(const char *path, char *start, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return -1;
    ssize_t taken = read(file, start, size);
    close(file);
    return taken;
}

bool program_is_script(const char *path) {
    char start[2];
    return read_start(path, start, 2) == 2 && memcmp(start, "#!", 2) == 0;
}

static bool read_script(const char *path, char text[MAX_SCRIPT_BYTES]) {
    struct stat file;
    if (stat(path, &file) != 0 || file.st_size >= MAX_SCRIPT_BYTES)
        return false;
    ssize_t size = read_start(path, text, MAX_SCRIPT_BYTES);
    if (size < 0 || size == MAX_SCRIPT_BYTES)
        return false;
    text[size] = '\0';
    return strlen(text) == (size_t)size;
}

static bool names_a_shell(const char *line) {
    const char *name = strrchr(line, ' ');
    name = name && !strchr(name, '/') ? name : strrchr(line, '/');
    return strncmp(line, "#!", 2) == 0 && name &&
           (strcmp(name + 1, "sh") == 0 || strcmp(name + 1, "bash") == 0);
}

/* The next line that is neither blank nor a comment. */
static char *next_command(char **rest) {
    for (char *line; (line = strsep(rest, "\n"));) {
        line += strspn(line, BLANKS);
        if (*line && *line != '#')
            return line;
    }
    return NULL;
}

/* The absolute path in `exec PATH "$@"`, if the shell would take it letter for letter. */
static const char *forwarded_path(char *command) {
    if (strncmp(command, "exec ", strlen("exec ")) == 0)
        command += strlen("exec") + strspn(command + strlen("exec"), BLANKS);
    bool quoted = *command == '"' || *command == '\'';
    char *path = command + quoted;
    char *end = path + strcspn(path, quoted ? "\"'$`\\" : BLANKS "\"'$`\\*?[{;&|<>()");
    if (*path != '/' || (quoted && *end != *command))
        return NULL;
    size_t gap = strspn(end + quoted, BLANKS);
    if (gap == 0 || strcmp(end + quoted + gap, "\"$@\"") != 0)
        return NULL;
    *end = '\0';
    return path;
}

void program_behind(const char *path, char program[PATH_MAX]) {
    char text[MAX_SCRIPT_BYTES];
    snprintf(program, PATH_MAX, "%s", path);
    for (int forward = 0; forward < MAX_FORWARDS && read_script(program, text); forward++) {
        char *rest = text;
        char *command = names_a_shell(strsep(&rest, "\n")) ? next_command(&rest) : NULL;
        const char *target = command && !next_command(&rest) ? forwarded_path(command) : NULL;
        if (!target || access(target, X_OK) != 0)
            return;
        snprintf(program, PATH_MAX, "%s", target);
    }
}

bool program_resolve(const char *path, char program[PATH_MAX]) {
    char behind[PATH_MAX];
    program_behind(path, behind);
    return realpath(behind, program) != NULL;
}

static void add_part(ProgramParts *parts, const char *path) {
    if (parts->count == PROGRAM_PART_LIMIT)
        parts->is_incomplete = true;
    else
        program_behind(path, parts->paths[parts->count++]);
}

static void add_declared(ProgramParts *parts, char *script) {
    for (char *line = script; (line = strstr(line, DECLARATION));) {
        line += strlen(DECLARATION);
        while (*(line += strspn(line, BLANKS)) && *line != '\n') {
            char path[PATH_MAX];
            int length = (int)strcspn(line, BLANKS "\n");
            snprintf(path, sizeof path, "%.*s", length, line);
            if (path[0] == '/' && access(path, R_OK) == 0)
                add_part(parts, path);
            else
                parts->is_incomplete = true;
            line += length;
        }
    }
}

static void add_beside_tileiras(ProgramParts *parts, const char *tileiras) {
    /* The first place of libnvvm is a wheel's, and the second a toolkit's. */
    static const char *const places[] = {"ptxas", "../lib/libnvvm.so.4",
                                         "../nvvm/lib64/libnvvm.so.4",
                                         "../nvvm/libdevice/libdevice.10.bc"};
    char folder[PATH_MAX];
    if (!realpath(tileiras, folder))
        return;
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s", folder, places[i]) < PATH_MAX &&
            access(path, R_OK) == 0)
            add_part(parts, path);
    }
}

void program_parts(const char *path, ProgramParts *parts) {
    parts->count = 0;
    parts->is_incomplete = false;
    add_part(parts, path);
    for (size_t i = 0; i < parts->count; i++) {
        char text[MAX_SCRIPT_BYTES];
        const char *part = parts->paths[i];
        if (read_script(part, text))
            add_declared(parts, text);
        else if (strstr(basename(part), "tileiras"))
            add_beside_tileiras(parts, part);
    }
}

bool program_is_opaque(const ProgramParts *parts) {
    for (size_t i = 0; i < parts->count; i++) {
        char text[MAX_SCRIPT_BYTES];
        const char *part = parts->paths[i];
        if (program_is_script(part) && !(read_script(part, text) && strstr(text, DECLARATION)))
            return true;
    }
    return parts->is_incomplete;
}
