/*===- trace.h - When each step runs ------------------------------*- C -*-===*\
|*
|* A trace times the steps of every session in the process, at load and in
|* calls, and writes them as Chrome's trace JSON, which Perfetto opens. The
|* rules of fp8rt.h for errors, ownership and threads hold here too.
|*
|* While one records, a call on a GPU uses no CUDA graph and returns only when
|* it has finished. So a session's processes must all trace the same calls.
|*
\*===----------------------------------------------------------------------===*/

#ifndef FP8RT_TRACE_H
#define FP8RT_TRACE_H

#include "fp8rt/fp8rt.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fp8rt_trace fp8rt_trace;

/** Starts recording. It fails if another trace is recording in this process.
 *
 * `options` may be NULL. With a `rendezvous_dir` or a `store`, which serves
 * this call only, processes meet here to share one file, each as its `rank`. Of
 * the other options it uses `world_size`, `network_interface`,
 * `timeout_seconds` and `interrupted`.
 *
 * The process keeps its first calls, up to `max_steps` steps; 0 is a million.
 */
FP8RT_CHECKED fp8rt_status
fp8rt_trace_start(const fp8rt_session_options *options, uint64_t max_steps,
                  fp8rt_trace **trace);

/** Stops recording, and writes the file, whole or not at all. Processes that
 * have met all call it, and rank 0 writes. `dropped_steps`, unless it is NULL,
 * receives how many of this process's steps were past the limit. */
FP8RT_CHECKED fp8rt_status fp8rt_trace_finish(fp8rt_trace *trace,
                                              const char *path,
                                              uint64_t *dropped_steps);

/** Discards a trace that has not finished. Its peers then fail to finish. */
FP8RT_API void fp8rt_trace_free(fp8rt_trace *trace);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FP8RT_TRACE_H */
