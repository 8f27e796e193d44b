/*===- collectives.h - Collectives outside any program ------------*- C -*-===*\
|*
|* A group links ranks, which are threads or processes. Its collectives take the
|* caller's buffers, in host or CUDA memory, and can narrow floats on the way.
|* The rules of fp8rt.h for errors, ownership and threads hold here too.
|*
|* All ranks make the same calls in the same order. Before any data moves they
|* compare their arguments. If one rank's are bad, or two ranks' do not fit each
|* other, the call fails on every rank, changes nothing, and the group goes on.
|* Any other failure ends the group: its peers' calls fail too.
|*
|* The buffers of a call have one type, lie in one memory, and are aligned to
|* their elements. Only their sizes must fit, not their shapes. Inputs and
|* outputs may overlap.
|*
\*===----------------------------------------------------------------------===*/

#ifndef FP8RT_COLLECTIVES_H
#define FP8RT_COLLECTIVES_H

#include "fp8rt/fp8rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/** One rank's end of a group. With its first CUDA buffer it also joins the
 * others over NCCL, and from then on keeps to that buffer's GPU. */
typedef struct fp8rt_group fp8rt_group;

/** Joins other processes over Gloo, through `rendezvous_dir` or `store`, which
 * serves this call only. Of the other options it uses `rank`, `world_size`,
 * `network_interface`, `timeout_seconds` and `interrupted`. */
FP8RT_CHECKED fp8rt_status
fp8rt_group_create(const fp8rt_session_options *options, fp8rt_group **group);

/** Fills `groups` with all `size` ranks of a group, each for a thread of its
 * own. A `timeout_seconds` of 0 is 300. */
FP8RT_CHECKED fp8rt_status fp8rt_group_create_threads(uint32_t size,
                                                      double timeout_seconds,
                                                      fp8rt_group **groups);

/** After CUDA buffers, this may wait for the other ranks to free theirs. */
FP8RT_API void fp8rt_group_free(fp8rt_group *group);

FP8RT_API uint32_t fp8rt_group_rank(const fp8rt_group *group);
FP8RT_API uint32_t fp8rt_group_size(const fp8rt_group *group);

/** What floats that are wider than this travel as. Every rank gets the rounded
 * values, the sender too. All else travels as it is. docs/wires.md has the
 * arithmetic. */
typedef enum fp8rt_wire {
  FP8RT_WIRE_NONE,
  FP8RT_WIRE_F16,
  FP8RT_WIRE_BF16,
  FP8RT_WIRE_E4M3,
  FP8RT_WIRE_E5M2
} fp8rt_wire;

/** Terms are combined in rank order, and floats in at least f32. Only sums and
 * means are narrowed. A minimum or maximum keeps NaN. */
typedef enum fp8rt_reduction {
  FP8RT_SUM,
  FP8RT_MEAN,
  FP8RT_PRODUCT,
  FP8RT_MIN,
  FP8RT_MAX
} fp8rt_reduction;

/** Zero is the default of every field, and NULL stands for all defaults. */
typedef struct fp8rt_collective_options {
  fp8rt_wire wire;
  /** For CUDA buffers, a CUstream of their GPU. The call is ordered on it, and
   * only queued. Without one, work on the buffers must have finished, and the
   * call is waited for. */
  void *cuda_stream;
  /** Text on which the ranks must agree too, such as what the bytes mean. */
  const char *tag;
} fp8rt_collective_options;

/** Rank i's input becomes every rank's `outputs[i]`. If `output_count` is 1,
 * that buffer is cut into equal pieces for them. */
FP8RT_CHECKED fp8rt_status fp8rt_group_all_gather(
    fp8rt_group *group, const fp8rt_buffer *input, const fp8rt_buffer *outputs,
    size_t output_count, const fp8rt_collective_options *options);

/** Rank i's `inputs[j]` becomes rank j's `outputs[i]`. */
FP8RT_CHECKED fp8rt_status fp8rt_group_all_to_all(
    fp8rt_group *group, const fp8rt_buffer *inputs, size_t input_count,
    const fp8rt_buffer *outputs, size_t output_count,
    const fp8rt_collective_options *options);

/** The same for runs of rows. Splits give the rows for each rank; with a count
 * of 0, the runs are equal. */
FP8RT_CHECKED fp8rt_status fp8rt_group_all_to_all_single(
    fp8rt_group *group, const fp8rt_buffer *input, const int64_t *input_splits,
    size_t input_split_count, const fp8rt_buffer *output,
    const int64_t *output_splits, size_t output_split_count,
    const fp8rt_collective_options *options);

/** Gives every rank's buffer the values of `root`'s. */
FP8RT_CHECKED fp8rt_status
fp8rt_group_broadcast(fp8rt_group *group, const fp8rt_buffer *buffer,
                      uint32_t root, const fp8rt_collective_options *options);

/** Combines every rank's `inputs[i]` into rank i's output. If `input_count` is
 * 1, that buffer is cut into equal pieces. */
FP8RT_CHECKED fp8rt_status fp8rt_group_reduce_scatter(
    fp8rt_group *group, const fp8rt_buffer *inputs, size_t input_count,
    const fp8rt_buffer *output, fp8rt_reduction reduction,
    const fp8rt_collective_options *options);

/** Combines all ranks' buffers, in place. All get the same bits. */
FP8RT_CHECKED fp8rt_status fp8rt_group_all_reduce(
    fp8rt_group *group, const fp8rt_buffer *buffer, fp8rt_reduction reduction,
    const fp8rt_collective_options *options);

/** Stands in for a collective whose arguments the caller has found bad. It
 * fails, as the other ranks' calls then do, with `reason`. */
FP8RT_CHECKED fp8rt_status fp8rt_group_refuse(fp8rt_group *group,
                                              const char *reason);

/** This rank's calls of a collective so far, and the bytes that they handed to
 * the communicator: values and scales. */
FP8RT_CHECKED fp8rt_status fp8rt_group_traffic(const fp8rt_group *group,
                                               fp8rt_collective collective,
                                               fp8rt_traffic *traffic);

#ifdef __cplusplus
}
#endif

#endif /* FP8RT_COLLECTIVES_H */
