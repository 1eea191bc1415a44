/* Jobs as the loop sees them: who waits for which, and what happens when one ends. */
#ifndef KILN_SERVER_JOBS_H
#define KILN_SERVER_JOBS_H

#include "server/jobs/scheduler.h"
#include "server/methods.h"

bool jobs_start(Server *server);
/* No job may be left. */
void jobs_stop(Server *server);

/* Answers a frame, unparsed, if it repeats a recent hit. */
bool jobs_answer_repeat(Caller *caller, Span frame);

/* Answers from memory, joins a job in flight, or starts one. `params` point into `frame`. */
void jobs_submit(const Caller *caller, const Method *method, const msgpack_object *params,
                 Span frame);

/* Fails the connection's request `id`, or all of them if that is null, and says how many. A job
 * that nobody waits for any more is stopped. */
uint32_t jobs_cancel(Connection *connection, const uint64_t *id);
void jobs_cancel_all(Server *server, ErrorCode code, const char *message);

/* Pauses or resumes the connection's jobs, after a change of its `is_behind`. */
void jobs_pace(Connection *connection);

/* Answers everyone who waits for a job that is on the loop and has its outcome, and frees it. */
void jobs_finish(Job *job);

/* Every job, wherever it is; the oldest first, through Job.link. */
Link *jobs_all(const Server *server);
uint32_t jobs_count(const Server *server);
JobCounts jobs_counts(const Server *server);
/* Adds the result of the `jobs` method to an open map. */
void jobs_describe(const Server *server, Writer *result);

/* Safe on any thread. */
Scheduler *jobs_scheduler(const Server *server);

#endif
