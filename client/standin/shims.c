/* `kiln shims`: lays out the links that send cuTile, Triton and nvcc through Kiln.
 *
 *     DIR/bin/{ptxas,tileiras}           for PATH, with a link to tileirdisasm
 *     DIR/triton/{ptxas,ptxas-blackwell} wrap those that Triton would run, so its cubins do not
 * change DIR/toolkit/                       mirrors nvcc's toolkit, because nvcc ignores PATH
 *     DIR/python/nvidia/cu13/            mirrors NVIDIA's wheels, with --override-wheel */
#include "client/cli/cli.h"
#include "client/guard/guard.h"
#include "client/standin/standin.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define DISASSEMBLER "tileirdisasm"

typedef struct {
    const Invocation *call;
    char root[PATH_MAX];
    char kiln[PATH_MAX];
    char ptxas[PATH_MAX]; /* each of these two is empty when there is none */
    char tileiras[PATH_MAX];
    PythonTools python;
    Writer exports;
} Shims;

static bool failed(const char *action, const char *path) {
    cli_error(0, "cannot %s %s: %s", action, path, strerror(errno));
    return false;
}

/* Replaces a link in one step, so that a build in progress never finds it missing. */
static bool place_link(const char *folder, const char *name, const char *target) {
    char path[PATH_MAX];
    char draft[PATH_MAX];
    struct stat status;
    if (!path_format(path, "%s/%s", folder, name) ||
        !path_format(draft, "%s/.link-%d", folder, (int)getpid()))
        return failed("write in", folder);
    if (lstat(path, &status) == 0 && !S_ISLNK(status.st_mode)) {
        cli_error(0, "%s is in the way: give the shims a folder of their own", path);
        return false;
    }
    unlink(draft);
    return (symlink(target, draft) == 0 && rename(draft, path) == 0) || failed("create", path);
}

/* A link here could lead into a real toolkit, whose files must not be touched. */
static bool own_folder(const Shims *shims, const char *name, char path[PATH_MAX]) {
    struct stat status;
    if (!path_format(path, "%s/%s", shims->root, name) || !folder_create(path) ||
        lstat(path, &status) != 0)
        return failed("create", path);
    errno = ENOTDIR;
    return S_ISDIR(status.st_mode) || failed("use", path);
}

/* Keeps links and scripts in the path, since the user may point them elsewhere later. */
static bool make_absolute(const char *path, char absolute[PATH_MAX]) {
    char here[PATH_MAX];
    if (path[0] == '/')
        return path_format(absolute, "%s", path);
    return getcwd(here, sizeof here) && path_format(absolute, "%s/%s", here, path);
}

static void warn_if_opaque(const char *real) {
    Tool tool;
    if (program_resolve(real, tool.path) && tool_is_opaque(&tool))
        cli_error(0, "%s is a script that hides what it runs, so its cubins are not cached: %s",
                  real, OPAQUE_ADVICE);
}

static bool place_shim(const Shims *shims, const char *folder, const char *name, const char *real) {
    char path[PATH_MAX];
    if (path_format(path, "%s/%s", folder, name) && program_exists(path) && !tool_is_shim(path)) {
        cli_error(0, "%s is a real program: give the shims a folder of their own", path);
        return false;
    }
    path_format(path, WRAPPED_FORMAT, folder, name);
    if (!*real)
        unlink(path);
    return (!*real || place_link(folder, path_name(path), real)) &&
           place_link(folder, name, shims->kiln);
}

static bool link_entries(const char *from, const char *to, const char *except) {
    DIR *listing = opendir(from);
    if (!listing)
        return failed("read", from);
    bool done = true;
    for (const struct dirent *entry; done && (entry = readdir(listing));) {
        char target[PATH_MAX];
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, except) != 0)
            done = path_format(target, "%s/%s", from, entry->d_name) &&
                   place_link(to, entry->d_name, target);
    }
    closedir(listing);
    return done;
}

/* Mirrors the toolkit that `program` is in as DIR/`name`, with a shim in place of bin/`tool`. */
static bool mirror(const Shims *shims, const char *program, const char *name, const char *tool,
                   const char *real) {
    char from_bin[PATH_MAX];
    char from[PATH_MAX];
    char to_bin[PATH_MAX];
    char to[PATH_MAX];
    path_format(from_bin, "%s", program);
    path_to_folder(from_bin);
    path_format(from, "%s", from_bin);
    path_to_folder(from);
    path_format(to, "%s/bin", name);
    return own_folder(shims, to, to_bin) && own_folder(shims, name, to) &&
           place_shim(shims, to_bin, tool, real) && link_entries(from, to, "bin") &&
           link_entries(from_bin, to_bin, tool);
}

static void export_text(Shims *shims, const char *variable, const char *prefix, const char *text,
                        const char *suffix) {
    writer_printf(&shims->exports, "export %s='", variable);
    for (; *prefix; prefix++)
        writer_printf(&shims->exports, *prefix == '\'' ? "'\\%c'" : "%c", *prefix);
    writer_printf(&shims->exports, "%s'%s\n", text, suffix);
}

static void export_path(Shims *shims, const char *variable, const char *name, const char *suffix) {
    export_text(shims, variable, shims->root, name, suffix);
}

static bool set_up_nvcc(Shims *shims) {
    char nvcc[PATH_MAX];
    char beside[PATH_MAX];
    if (!program_on_path("nvcc", NULL, beside) || !program_resolve(beside, nvcc))
        return true;
    if (program_is_script(nvcc)) {
        cli_error(0,
                  "%s is a script, and the nvcc that it runs will not use Kiln: put that nvcc's "
                  "folder first on PATH, and run this again",
                  nvcc);
        return true;
    }
    /* An nvcc with no ptxas beside it looks on PATH. */
    path_format(beside, "%.*sptxas", (int)(path_name(nvcc) - nvcc), nvcc);
    char profile[PATH_MAX];
    if (!program_exists(beside) || !path_format(profile, "%s.profile", nvcc) ||
        access(profile, R_OK) != 0)
        return true;
    export_path(shims, "PATH", "/toolkit/bin", ":\"$PATH\"");
    return mirror(shims, nvcc, "toolkit", "ptxas",
                  cli_option(shims->call, "ptxas") ? shims->ptxas : beside);
}

/* Whether a path is among the files of Triton or PyTorch, in whichever Python. */
static bool is_bundled(const char *path) {
    return strstr(path, "/triton/backends/nvidia/bin/") || strstr(path, "/torch/bin/");
}

/* The program that the user put in the variable, which earlier shims may have wrapped since. */
static bool find_users_choice(const char *variable, char real[PATH_MAX]) {
    const char *chosen = environment_text(variable);
    if (!chosen || !program_exists(chosen))
        return false;
    if (!tool_is_shim(chosen))
        return make_absolute(chosen, real);
    char folder[PATH_MAX];
    char link[PATH_MAX];
    path_format(folder, "%s", chosen);
    path_to_folder(folder);
    return strcmp(path_name(folder), TRITON_FOLDER) == 0 &&
           path_format(link, WRAPPED_FORMAT, folder, path_name(chosen)) &&
           path_read_link(link, real) && program_exists(real) && !is_bundled(real);
}

/* The program that Triton would run without Kiln. Inductor gives it PyTorch's own ptxas. */
static bool find_triton_tool(const Shims *shims, const char *variable, const char *name,
                             char real[PATH_MAX]) {
    const PythonTools *python = &shims->python;
    if (find_users_choice(variable, real))
        return true;
    if (strcmp(name, "ptxas") == 0 && program_exists(python->inductor_ptxas))
        return make_absolute(python->inductor_ptxas, real);
    char own[PATH_MAX];
    return *python->triton_tools && path_format(own, "%s/%s", python->triton_tools, name) &&
           program_exists(own) && make_absolute(own, real);
}

static bool set_up_triton_tool(Shims *shims, const char *variable, const char *name) {
    char real[PATH_MAX];
    char path[PATH_MAX];
    if (cli_option(shims->call, "ptxas")) {
        export_path(shims, variable, "/bin/ptxas", "");
        return true;
    }
    /* Any other ptxas may be too old for the PTX of a Triton that we cannot see. */
    if (!find_triton_tool(shims, variable, name, real)) {
        if (environment_text(variable) && tool_is_shim(environment_text(variable)))
            writer_printf(&shims->exports, "unset %s\n", variable);
        return true;
    }
    warn_if_opaque(real);
    path_format(path, "/" TRITON_FOLDER "/%s", name);
    export_path(shims, variable, path, "");
    return own_folder(shims, TRITON_FOLDER, path) && place_shim(shims, path, name, real);
}

static bool set_up_triton(Shims *shims) {
    if (cli_option(shims->call, "triton-cache"))
        export_text(shims, "TRITON_CACHE_MANAGER", "", "kiln.triton:CacheManager", "");
    return set_up_triton_tool(shims, "TRITON_PTXAS_PATH", "ptxas") &&
           set_up_triton_tool(shims, "TRITON_PTXAS_BLACKWELL_PATH", "ptxas-blackwell");
}

/* cuTile looks for the disassembler only beside the tileiras that it runs. */
static bool link_disassembler(const Shims *shims, const char *bin) {
    char path[PATH_MAX];
    char link[PATH_MAX];
    struct stat status;
    /* An earlier link of ours may lead to another toolkit's, and must not find itself on PATH. */
    if (path_format(link, "%s/" DISASSEMBLER, bin) && lstat(link, &status) == 0 &&
        S_ISLNK(status.st_mode))
        unlink(link);
    char folder[PATH_MAX];
    bool is_beside = program_resolve(shims->tileiras, folder);
    if (is_beside) {
        path_to_folder(folder);
        is_beside = path_format(path, "%s/" DISASSEMBLER, folder) && program_exists(path);
    }
    char real[PATH_MAX];
    bool is_found = (is_beside || tool_search(DISASSEMBLER, path)) && realpath(path, real);
    return !is_found || program_exists(link) || place_link(bin, DISASSEMBLER, real);
}

static bool set_up_cutile(Shims *shims) {
    const char *wheel = shims->python.wheel_tileiras;
    export_path(shims, "CUTILE_TILEIRAS_PATH", "/bin/tileiras", "");
    if (!*wheel)
        return true;
    if (!cli_option(shims->call, "override-wheel")) {
        if (!tool_is_shim(shims->python.chosen_tileiras))
            cli_error(0, "cuTile Python will take the tileiras in NVIDIA's wheel instead of "
                         "Kiln's: add --override-wheel, or uninstall nvidia-cuda-tileiras");
        return true;
    }
    export_path(shims, "PYTHONPATH", "/python", "\"${PYTHONPATH:+:$PYTHONPATH}\"");
    return mirror(shims, wheel, "python/nvidia/cu13", "tileiras", shims->tileiras);
}

static bool choose_tool(const Shims *shims, const char *name, const char *preferred,
                        char path[PATH_MAX]) {
    const char *given = cli_option(shims->call, name);
    if (given && (!program_exists(given) || tool_is_shim(given))) {
        cli_usage(shims->call, "--%s must name NVIDIA's program, which %s is not", name, given);
        return false;
    }
    char found[PATH_MAX];
    const char *chosen = given ? given : *preferred ? preferred : found;
    if ((chosen == found && !tool_search(name, found)) || !make_absolute(chosen, path))
        path[0] = '\0';
    warn_if_opaque(path);
    return true;
}

/* Says only what the user must know. The lines are printed whatever the verdict, since Triton and
 * nvcc do not depend on it. */
static void test_gpus(const Shims *shims) {
    Guard guard;
    Session *session = cli_require(session_open(NULL, TILEIRAS_SESSION));
    guard_consult(&guard, session, GUARD_INSIST);
    session_close(session);
    if (*guard.gpus.problem)
        cli_error(0, CANNOT_LIST_FORMAT, guard.gpus.problem);
    for (size_t index = 0; index < guard.gpus.chip_count; index++) {
        const Verdict *verdict = &guard.verdicts[index];
        VerdictText words = guard_describe(&guard, verdict);
        if (verdict->status == VERDICT_REJECTED && *shims->tileiras)
            cli_error(0, "%s; cuTile will use NVIDIA's %s", words.text, shims->tileiras);
        else if (verdict->status == VERDICT_REJECTED)
            cli_error(0, "%s; %s", words.text, NO_NVIDIA_ADVICE);
        else if (verdict->status != VERDICT_PASSED)
            cli_error(0, "%s", words.text);
    }
}

static int make_shims(Shims *shims) {
    const Invocation *call = shims->call;
    if (call->operand_count != 1 || !*call->operands[0])
        return cli_usage(call, "name one folder for the shims");
    const char *folder = call->operands[0];
    python_tools(cli_option(call, "python"), &shims->python);
    if (!choose_tool(shims, "ptxas", "", shims->ptxas) ||
        !choose_tool(shims, "tileiras", shims->python.wheel_tileiras, shims->tileiras))
        return EXIT_USAGE;
    if (cli_option(call, "triton-cache") && !*shims->python.kiln_package)
        return cli_error(EXIT_OTHER,
                         "--triton-cache would stop Triton from compiling, because its Python "
                         "cannot import kiln: install the package there, or name the right one "
                         "with --python");
    if (strchr(folder, ':'))
        return cli_usage(call, "PATH cannot hold a folder with ':' in its name");
    char bin[PATH_MAX];
    if (!folder_create(folder) || !realpath(folder, shims->root) ||
        !realpath("/proc/self/exe", shims->kiln))
        return cli_error(EXIT_OTHER, "cannot create %s: %s", folder, strerror(errno));
    if (!own_folder(shims, "bin", bin) || !place_shim(shims, bin, "ptxas", shims->ptxas) ||
        !place_shim(shims, bin, "tileiras", shims->tileiras) || !link_disassembler(shims, bin) ||
        !set_up_nvcc(shims))
        return EXIT_OTHER;
    export_path(shims, "PATH", "/bin", ":\"$PATH\"");
    if (!set_up_triton(shims) || !set_up_cutile(shims))
        return EXIT_OTHER;
    test_gpus(shims);
    fwrite(cli_require(shims->exports.failed ? NULL : shims->exports.data), 1, shims->exports.size,
           stdout);
    return EXIT_DONE;
}

static int run_shims(Invocation *call) {
    Shims shims = {.call = call};
    int status = make_shims(&shims);
    writer_free(&shims.exports);
    return status;
}

static const Option shims_options[] = {
    {"ptxas", "PATH", "the real ptxas to wrap (default: each caller's own)"},
    {"tileiras", "PATH", "NVIDIA's tileiras, for KILN_TILEIRAS=fallback or nvidia"},
    {"python", "PATH", "the Python that has Triton or cuTile (default python3)"},
    {"override-wheel", NULL, "put Kiln ahead of the tileiras in NVIDIA's wheel"},
    {"triton-cache", NULL, "keep Triton's whole cache in Kiln (needs the Python package)"},
    {0},
};

const Command command_shims = {
    .name = "shims",
    .operands = "DIR",
    .summary = "Make the ptxas and tileiras stand-ins, and print the lines that select them",
    .details =
        "Where there is a GPU, it also runs the self-test, unless that has been done for this\n"
        "compiler, assembler, driver and chip. KILN_SELF_TEST=off skips it.",
    .examples = "eval \"$(kiln shims ~/.kiln)\"\n"
                "eval \"$(kiln shims .venv/kiln --override-wheel --triton-cache)\"",
    .options = {shims_options},
    .run = run_shims,
};
