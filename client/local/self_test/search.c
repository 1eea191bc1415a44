/* Finds the techniques to blame when a kernel fails.
 *
 * A kernel uses several techniques, and switching one off may hide the fault of another: without
 * tensor cores, a product needs no ldmatrix. So the search starts with everything off, and switches
 * the techniques on one at a time, in the table's order. One that makes a kernel fail stays off.
 * A last trial of every kernel confirms the result. */
#include "client/local/self_test/search.h"

#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 2, 3))) static void say(Verdict *verdict, const char *format, ...) {
    size_t size = strlen(verdict->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict->message + size, sizeof verdict->message - size, format, arguments);
    va_end(arguments);
}

static Features techniques_used(const SelfTest *test, KernelSet kernels) {
    Features used = 0;
    for (Technique technique = 0; technique < TECHNIQUE_COUNT; technique++) {
        Features feature = test->target->features & 1u << technique;
        if (feature && trial_uses(test, feature, kernels))
            used |= feature;
    }
    return used;
}

static Verdict passed(const SelfTest *test) {
    Features used = techniques_used(test, test->kernels);
    Features unused = test->target->features & ~used;
    Verdict verdict = {VERDICT_PASSED};
    say(&verdict, "%d kernels agree with the interpreter, using %s",
        __builtin_popcount(test->kernels), features_text(used).text);
    if (unused)
        say(&verdict, "; none uses %s", features_text(unused).text);
    return verdict;
}

/* For a failure with every technique off. */
static Verdict rejected(const SelfTest *test, const Outcome *failure) {
    Verdict verdict = {VERDICT_REJECTED};
    if (failure->kernel != test_kernels) {
        say(&verdict, "with every technique off, %s", failure->reason);
        return verdict;
    }
    Outcome control = trial_run_control(test);
    if (control.kind == OUTCOME_UNAVAILABLE)
        return verdict_untested("%s", control.reason);
    say(&verdict, "%s: %s",
        control.kind == OUTCOME_PASSED ? "a launch with a block of (1, 1, 1) fails"
                                       : "even the simplest kernel fails",
        failure->reason);
    return verdict;
}

/* Switches one technique on, if the kernels that this changes still pass. A technique that changes
 * none has not been tested, so it stays off. False when the GPU or the server is unavailable. */
static bool try_technique(const SelfTest *test, Technique technique, Features *blamed,
                          Verdict *verdict) {
    Features feature = 1u << technique;
    Features fewer = verdict->disabled & ~feature;
    KernelSet changed = trial_changed_kernels(test, verdict->disabled, fewer);
    if (!changed)
        return true;
    Outcome outcome = trial_run(test, fewer, changed);
    if (outcome.kind == OUTCOME_UNAVAILABLE) {
        *verdict = verdict_untested("%s", outcome.reason);
        return false;
    }
    if (outcome.kind == OUTCOME_PASSED) {
        verdict->disabled = fewer;
        return true;
    }
    say(verdict, "%swith %s, %s", *blamed ? "; " : "", technique_name(technique), outcome.reason);
    *blamed |= feature;
    return true;
}

/* A technique may change nothing until a later one is on, so this repeats while it gains any. */
static Verdict switch_on_what_works(const SelfTest *test) {
    Verdict verdict = {VERDICT_RESTRICTED, test->target->features};
    Features blamed = 0;
    for (Features before = 0; before != verdict.disabled;) {
        before = verdict.disabled;
        for (Technique technique = 0; technique < TECHNIQUE_COUNT; technique++) {
            bool is_open = verdict.disabled & ~blamed & 1u << technique;
            if (is_open && !try_technique(test, technique, &blamed, &verdict))
                return verdict;
        }
    }
    return verdict;
}

/* A fault that comes and goes cannot be traced, so all that its kernel uses is suspect. */
static Verdict untraced(const SelfTest *test, const Outcome *failure) {
    Features suspects = techniques_used(test, 1u << (failure->kernel - test_kernels));
    Verdict verdict = {suspects ? VERDICT_RESTRICTED : VERDICT_REJECTED, suspects};
    say(&verdict, "%s, though not every time", failure->reason);
    return verdict;
}

/* If the result does not hold, what remains is to have everything off, which has passed. */
static Verdict confirm(const SelfTest *test, Verdict verdict) {
    if (verdict.status != VERDICT_RESTRICTED)
        return verdict;
    Outcome outcome = trial_run(test, verdict.disabled, test->kernels);
    if (outcome.kind == OUTCOME_UNAVAILABLE)
        return verdict_untested("%s", outcome.reason);
    if (outcome.kind != OUTCOME_PASSED) {
        say(&verdict, "; without %s, %s", features_text(verdict.disabled).text, outcome.reason);
        verdict.disabled = test->target->features;
    }
    return verdict;
}

Verdict search_techniques(const SelfTest *test) {
    Outcome first = trial_run(test, 0, test->kernels);
    if (first.kind == OUTCOME_PASSED)
        return passed(test);
    if (first.kind == OUTCOME_UNAVAILABLE)
        return verdict_untested("%s", first.reason);

    Outcome plain = trial_run(test, test->target->features, test->kernels);
    if (plain.kind == OUTCOME_UNAVAILABLE)
        return verdict_untested("%s", plain.reason);
    if (plain.kind != OUTCOME_PASSED)
        return rejected(test, &plain);

    Verdict verdict = switch_on_what_works(test);
    bool has_recurred = verdict.message[0];
    if (has_recurred)
        return confirm(test, verdict);
    /* A kernel that was late once, and then passed, was only waiting for its turn. */
    return first.kind == OUTCOME_HUNG ? passed(test) : confirm(test, untraced(test, &first));
}
