/* A launch as the command lines of `kiln run` and `kiln report` ask for it. */
#ifndef KILN_LOCAL_LAUNCH_REQUEST_H
#define KILN_LOCAL_LAUNCH_REQUEST_H

#include "client/local/arguments.h"

typedef struct {
    const char *kernel; /* may be null if the module has only one */
    char **words;       /* the ARGs */
    uint32_t word_count;
    const char *arguments_path; /* takes their place, for programs: see described.h */
    Launch launch;
    LaunchFault fault;
} LaunchRequest;

/* Rows for getopt_long, whose codes go to parse_triton_option. */
enum {
    OPTION_NUM_WARPS = 256,
    OPTION_NUM_STAGES,
    OPTION_NUM_CTAS,
    OPTION_MAXNREG,
    OPTION_NO_FUSION,
    OPTION_NO_FTZ,
    OPTION_PLAIN_DESCRIPTORS,
    OPTION_NO_ROUNDING_FLAG,
};
/* clang-format off */
#define TRITON_FLAGS                                            \
    {"num-warps", required_argument, NULL, OPTION_NUM_WARPS},   \
    {"num-stages", required_argument, NULL, OPTION_NUM_STAGES}, \
    {"num-ctas", required_argument, NULL, OPTION_NUM_CTAS},     \
    {"maxnreg", required_argument, NULL, OPTION_MAXNREG},       \
    {"no-fp-fusion", no_argument, NULL, OPTION_NO_FUSION},      \
    {"no-reflect-ftz", no_argument, NULL, OPTION_NO_FTZ},       \
    {"plain-descriptors", no_argument, NULL, OPTION_PLAIN_DESCRIPTORS}, \
    {"no-rounding-flag", no_argument, NULL, OPTION_NO_ROUNDING_FLAG}
/* clang-format on */
#define TRITON_USAGE                                                                    \
    "For Triton IR, as for `kiln compile`:\n"                                           \
    "  --num-warps N, --num-stages N, --maxnreg N, --no-fp-fusion, --no-reflect-ftz,\n" \
    "  --num-ctas N, --no-rounding-flag, --plain-descriptors\n"

/* Each reads an option's value, or prints what is wrong. They return the exit status. */
int parse_grid(const char *whole, uint32_t *grid);
int parse_steps(const char *whole, uint64_t *steps);
int parse_triton_option(int code, const char *whole, TritonOptions *options);

/* These fail the job where the request does not suit the module. */
const Function *launch_choose_kernel(Job *job, const Module *module, const char *name);
/* Gives `request->launch` its kernel and its arguments. */
void launch_prepare(Compilation *compilation, LaunchRequest *request, Arguments *arguments);

#endif
