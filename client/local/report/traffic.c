/* Runs the chosen kernel on the simulator, and gives each line of PTX its counts. */
#include <stdlib.h>

#include "client/local/report/report.h"
#include "client/local/sim.h"

/* ptxsim writes the totals on its first line, and each loop and each access on a line of its own:
 *
 *     {"line": 57, "opcode": "ld.global.f32", "instructions": 8, "global_sectors": 32, ...} */
static uint64_t figure(const char *record, const char *key) {
    const char *at = strstr(record, key);
    return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

static Traffic traffic_in(const char *record) {
    return (Traffic){
        .requests = figure(record, "\"instructions\":"),
        .sectors = figure(record, "\"global_sectors\":"),
        .wavefronts = figure(record, "\"shared_wavefronts\":"),
        .conflicts = figure(record, "\"bank_conflicts\":"),
    };
}

static void read_counts(Report *report, const Text *counts) {
    Lines records = lines_split(report->job, (Span){counts->data, counts->size});
    for (uint32_t index = 0; index < records.count; index++) {
        Span text = records.items[index];
        const char *record = job_string(report->job, text.data, text.size);
        uint64_t line = figure(record, "\"line\":");
        if (index == 0)
            report->traffic = traffic_in(record);
        else if (line && line <= report->ptx.count)
            report->ptx.items[line - 1].traffic = traffic_in(record);
    }
}

static bool simulate(Compilation *compilation, LaunchRequest *request, Arguments *arguments,
                     SimOutcome *outcome) {
    if (setjmp(compilation->job.escape))
        return false;
    launch_prepare(compilation, request, arguments);
    sim_run(compilation, &request->launch, outcome);
    return true;
}

static void add_failure(Report *report, const char *kernel, const CompileError *error) {
    Job *job = report->job;
    if (error->status != COMPILE_INVALID_INPUT) {
        LIST_PUSH(job, report->notices,
                  job_format(job, "Sectors and bank conflicts are missing: %s", error->message));
        return;
    }
    LIST_PUSH(job, report->notices,
              "Sectors and bank conflicts are missing, since the kernel failed on the simulator");
    CompileRemark fault = {FAULT_REMARK, kernel, error->message, {error->file, error->line}};
    /* It matters more than any remark, so it goes first. */
    LIST_PUSH(job, report->remarks, fault);
    memmove(report->remarks.items + 1, report->remarks.items,
            (report->remarks.count - 1) * sizeof fault);
    report->remarks.items[0] = fault;
}

TrafficOutcome traffic_measure(Report *report, Compilation *compilation, LaunchRequest *request) {
    Arguments arguments = {0};
    SimOutcome outcome = {.wants_counts = true};
    report->is_simulated = simulate(compilation, request, &arguments, &outcome);
    arguments_close(&arguments);
    if (!outcome.has_started)
        return TRAFFIC_NOT_STARTED;
    if (!report->is_simulated) {
        const KernelInfo *kernel = &report->output->kernels[report->chosen_kernel - 1];
        add_failure(report, kernel->source_name, compilation_error(compilation));
        return TRAFFIC_FAILED;
    }
    memcpy(report->grid, outcome.grid, sizeof report->grid);
    read_counts(report, &outcome.counts);
    return TRAFFIC_MEASURED;
}
