/* Finds figures and complaints in the words of ptxas, its library and the driver. */
#include "server/assembler/log.h"

#include <stdlib.h>
#include <string.h>

/* Reads the number in "N bytes spill stores", where the line has such a phrase. */
static void read_figure(const char *line, const char *phrase, uint32_t *figure) {
    const char *start = strstr(line, phrase);
    if (!start)
        return;
    while (start > line && start[-1] >= '0' && start[-1] <= '9')
        start--;
    *figure = (uint32_t)strtoul(start, NULL, 10);
}

/* The name in "Function properties for NAME"; the driver quotes it. */
static char *subject_of(char *line) {
    char *name = strstr(line, "Function properties for ");
    if (!name)
        return NULL;
    name += strlen("Function properties for ");
    name += *name == '\'';
    name[strcspn(name, "': ")] = '\0';
    return name;
}

static void read_figures(const char *line, KernelResources *kernel) {
    read_figure(line, " bytes stack frame", &kernel->stack_bytes);
    read_figure(line, " bytes spill stores", &kernel->spill_store_bytes);
    read_figure(line, " bytes spill loads", &kernel->spill_load_bytes);
    read_figure(line, " registers", &kernel->registers);
    read_figure(line, " bytes smem", &kernel->shared_bytes);
}

/* Reads "REASON in the function 'NAME'", or "for the function". False when out of memory. */
static bool read_serialisation(Assembly *assembly, char *reason) {
    static const char *const endings[] = {" in the function '", " for the function '"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        char *ending = strstr(reason, endings[i]);
        if (!ending)
            continue;
        *ending = '\0';
        char *name = ending + strlen(endings[i]);
        name[strcspn(name, "'")] = '\0';
        KernelResources *kernel = assembly_find_kernel(assembly, name);
        if (!kernel || kernel->serialised_wgmma)
            return true;
        kernel->serialised_wgmma = strdup(reason);
        return kernel->serialised_wgmma != NULL;
    }
    return true;
}

bool log_read_resources(Assembly *assembly) {
    static const char serialised[] = "wgmma.mma_async instructions are serialized due to ";
    char *copy = strdup(assembly->log);
    bool has_memory = copy != NULL;
    KernelResources *kernel = NULL;
    for (char *rest = copy; rest && has_memory;) {
        char *line = strsep(&rest, "\n");
        char *complaint = strstr(line, serialised);
        const char *subject = subject_of(line);
        if (complaint)
            has_memory = read_serialisation(assembly, complaint + strlen(serialised));
        else if (subject)
            kernel = assembly_find_kernel(assembly, subject);
        else if (kernel)
            read_figures(line, kernel);
    }
    free(copy);
    return has_memory;
}

bool log_blames_resources(const char *log) {
    static const char *const phrases[] = {"uses too much shared data", "uses too much local data",
                                          "Insufficient registers", "Register allocation failed"};
    for (size_t i = 0; i < sizeof phrases / sizeof *phrases; i++) {
        if (strstr(log, phrases[i]))
            return true;
    }
    return false;
}
