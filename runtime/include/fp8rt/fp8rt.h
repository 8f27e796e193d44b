/*===- fp8rt.h - The C API of the fp8c runtime --------------------*- C -*-===*\
|*
|* Open a program, create a session for it, load weights; then call an entry on
|* your own buffers, or set inputs, run it and read its outputs. Tensors are
|* dense and row-major, and unless a function says so, whole whatever the mesh.
|*
|* Errors. A function that can fail returns a status, which is NULL on success.
|* The library never prints, exits or lets an exception out.
|*
|* Ownership. The caller frees each handle with its _free function, in any
|* order; those accept NULL. Pointers passed in are not kept after the call,
|* unless it says so. Pointers handed out live as long as their handle.
|*
|* Threads. Any number of threads may use a handle at once through const
|* pointers. Otherwise one thread at a time may, and it need not be the same.
|*
\*===----------------------------------------------------------------------===*/

#ifndef FP8RT_FP8RT_H
#define FP8RT_FP8RT_H

#include <stddef.h>
#include <stdint.h>

#define FP8RT_API __attribute__((visibility("default")))
#define FP8RT_CHECKED FP8RT_API __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

/*===--- Statuses ---------------------------------------------------------===*/

typedef struct fp8rt_error *fp8rt_status;

/** Names the cause and its place, in words fit for a user. */
FP8RT_API const char *fp8rt_status_message(fp8rt_status status);
FP8RT_API void fp8rt_status_free(fp8rt_status status);

/*===--- Tensors ----------------------------------------------------------===*/

typedef enum fp8rt_dtype {
  FP8RT_F32,
  FP8RT_F16,
  FP8RT_BF16,
  FP8RT_F64,
  FP8RT_E4M3,
  FP8RT_E5M2,
  FP8RT_E4M3FNUZ,
  FP8RT_E5M2FNUZ,
  FP8RT_E8M0,
  FP8RT_BOOL,
  FP8RT_I8,
  FP8RT_U8,
  FP8RT_I16,
  FP8RT_I32,
  FP8RT_I64
} fp8rt_dtype;

/** Such as "bf16". */
FP8RT_API const char *fp8rt_dtype_name(fp8rt_dtype dtype);

typedef struct fp8rt_tensor_info {
  const char *name;
  fp8rt_dtype dtype;
  size_t dims;
  const int64_t *shape;
  size_t bytes;
} fp8rt_tensor_info;

typedef enum fp8rt_memory { FP8RT_HOST, FP8RT_CUDA } fp8rt_memory;

/** A tensor of the caller's. Only a GPU program can take one in CUDA memory. */
typedef struct fp8rt_buffer {
  void *data;
  fp8rt_dtype dtype;
  size_t dims;
  const int64_t *shape;
  fp8rt_memory memory;
  /** For FP8RT_CUDA, its GPU's number among those visible. */
  uint32_t gpu;
} fp8rt_buffer;

/** Lets sessions keep a weight and read it in place. `release` is called once,
 * on any thread, when neither the set nor a session uses it any more. */
typedef struct fp8rt_loan {
  void (*release)(void *context);
  void *context;
} fp8rt_loan;

/** A set of named tensors. */
typedef struct fp8rt_tensors fp8rt_tensors;

/** Makes an empty set. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_create(fp8rt_tensors **tensors);

/** Maps a safetensors file; or in a Hugging Face folder, model.safetensors or
 * else the shards in model.safetensors.index.json; or a checkpoint, whose
 * quantized tensors it gives as f32. The files must not change until the set is
 * freed, but a save may replace a checkpoint. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_open(const char *path,
                                              fp8rt_tensors **tensors);

/** Adds a view of `data`, which must stay valid while the set is in use. It
 * need not be aligned. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_add(fp8rt_tensors *tensors,
                                             const fp8rt_tensor_info *info,
                                             const void *data);

/** The same for a buffer, which replaces any tensor of that name. Work queued
 * on it must have finished before a session reads it. `loan` may be NULL; it is
 * released even if this fails. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_put(fp8rt_tensors *tensors,
                                             const char *name,
                                             const fp8rt_buffer *buffer,
                                             const fp8rt_loan *loan);

/** Returns 1 if the set has a tensor of this name, and otherwise 0. */
FP8RT_API int fp8rt_tensors_contain(const fp8rt_tensors *tensors,
                                    const char *name);

/** Looks a tensor up. Its data need not be aligned. One of a checkpoint's is
 * put together in memory, and stays there. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_get(const fp8rt_tensors *tensors,
                                             const char *name,
                                             fp8rt_tensor_info *info,
                                             const void **data);

/** Writes a safetensors file, whole or not at all. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_save(const fp8rt_tensors *tensors,
                                              const char *path);

FP8RT_API void fp8rt_tensors_free(fp8rt_tensors *tensors);

/*===--- Programs ---------------------------------------------------------===*/

/** A checked .fp8x file. It holds machine code, so open only those you trust.
 */
typedef struct fp8rt_program fp8rt_program;

FP8RT_CHECKED fp8rt_status fp8rt_program_open(const char *path,
                                              fp8rt_program **program);
FP8RT_CHECKED fp8rt_status fp8rt_program_from_memory(const void *data,
                                                     size_t bytes,
                                                     fp8rt_program **program);
FP8RT_API void fp8rt_program_free(fp8rt_program *program);

typedef struct fp8rt_program_info {
  /** "cpu", or a GPU architecture such as "sm_90". */
  const char *target;
  uint64_t checksum;
  uint32_t ranks;
  /** Axes, tensors and entries are numbered from 0 up to these counts. */
  uint32_t axes, tensors, entries;
} fp8rt_program_info;

/** Ranks count through the axes with the last fastest. */
typedef struct fp8rt_axis_info {
  const char *name;
  uint32_t size;
} fp8rt_axis_info;

/** Inputs and outputs are given as the numbers of the program's tensors. */
typedef struct fp8rt_entry_info {
  const char *name;
  uint32_t input_count, output_count;
  const uint32_t *inputs, *outputs;
} fp8rt_entry_info;

typedef enum fp8rt_role {
  FP8RT_INPUT,
  FP8RT_OUTPUT,
  FP8RT_WEIGHT,
  FP8RT_STATE,
  FP8RT_CONSTANT
} fp8rt_role;

/** Such as "weight". */
FP8RT_API const char *fp8rt_role_name(fp8rt_role role);

FP8RT_CHECKED fp8rt_status fp8rt_program_describe(const fp8rt_program *program,
                                                  fp8rt_program_info *info);
FP8RT_CHECKED fp8rt_status fp8rt_program_axis(const fp8rt_program *program,
                                              uint32_t axis,
                                              fp8rt_axis_info *info);
FP8RT_CHECKED fp8rt_status fp8rt_program_entry(const fp8rt_program *program,
                                               uint32_t entry,
                                               fp8rt_entry_info *info);
FP8RT_CHECKED fp8rt_status fp8rt_program_tensor(const fp8rt_program *program,
                                                uint32_t tensor,
                                                fp8rt_tensor_info *info,
                                                fp8rt_role *role);

/** Gives 1 for state or an input that is one of the model's weights. */
FP8RT_CHECKED fp8rt_status fp8rt_program_is_trained(
    const fp8rt_program *program, uint32_t tensor, int *trained);

/** Such as "adamw" if a call takes a training step, and otherwise NULL. */
FP8RT_CHECKED fp8rt_status fp8rt_program_optimizer(const fp8rt_program *program,
                                                   const char **name);

/** The other names under which a weight is looked for, in order. `alias` is
 * NULL for an `index` past the last. */
FP8RT_CHECKED fp8rt_status fp8rt_program_alias(const fp8rt_program *program,
                                               uint32_t tensor, uint32_t index,
                                               const char **alias);

/** Every schedule's steps, as lines of text for people to read. */
FP8RT_CHECKED fp8rt_status fp8rt_program_listing(const fp8rt_program *program,
                                                 const char **text);

/*===--- Sessions ---------------------------------------------------------===*/

/** A map that the ranks of one session share. It starts empty, and each key is
 * set once. Both functions return 0 on success. They are called only within
 * fp8rt_session_create and fp8rt_session_create_sibling, on its thread. */
typedef struct fp8rt_store {
  void *context;
  int (*set)(void *context, const char *key, const void *value, size_t bytes);
  /** Waits up to `timeout_seconds` for the key. The value must stay valid until
   * the next call. */
  int (*get)(void *context, const char *key, double timeout_seconds,
             const void **value, size_t *bytes);
} fp8rt_store;

/** A communicator of the host's, for one axis of the mesh. Its ranks are those
 * along that axis, in order, and its GPU is this rank's. The host leaves it
 * alone while a call is in progress or queued, and destroys it after the
 * family's last session. If it blocks, the timeout cannot cut short a call that
 * NCCL holds up. */
typedef struct fp8rt_nccl_group {
  const char *axis;
  /** An ncclComm_t. A failure that ends the family aborts it, since nothing
   * else would stop its kernels, and sets this field to NULL. */
  void *comm;
} fp8rt_nccl_group;

/** Zero is the default of every field but the first. */
typedef struct fp8rt_session_options {
  /** sizeof(fp8rt_session_options), which lets later versions add fields. */
  size_t struct_size;
  /** CPU threads, divided among the process's ranks, with at least one each. By
   * default, one for each CPU that the process may use. */
  uint32_t threads;
  /** How long a rank waits for another. By default, 300. */
  double timeout_seconds;
  /** A CUstream of the rank's GPU, which outlives the session; the default
   * stream is CU_STREAM_LEGACY. For a GPU program with one rank in this
   * process. By default, the session has a stream of its own. */
  void *cuda_stream;

  /** With one of these, the process is one rank and meets the others there.
   * With neither, it runs all ranks, and the next four fields are not used. */
  const char *rendezvous_dir;
  const fp8rt_store *store;
  uint32_t rank, world_size;
  /** The rank's number on its host. Modulo the number of GPUs, it picks one. */
  uint32_t local_rank;
  /** Such as "eth0". By default, what GLOO_SOCKET_IFNAME names; else loopback,
   * if the launcher put all ranks on this machine; else the host name's. */
  const char *network_interface;

  /** Where this process runs all ranks, the GPU of rank 0. The others take the
   * next ones, counting round. */
  uint32_t first_gpu;
  /** If not 0, loads and calls fail at the first NaN or infinity, naming its
   * layer. Steps then run one at a time. docs/runtime.md has the rule for -inf.
   */
  int check_finite;
  /** Called about every 50 ms during long work and waits, on the caller's
   * thread. If it returns other than 0, that work fails. */
  int (*interrupted)(void *context);
  void *interrupt_context;

  /** For a GPU program, if the process is one rank. The array outlives the
   * family. Axes that it does not name get communicators of the session's own.
   */
  fp8rt_nccl_group *nccl_groups;
  size_t nccl_group_count;
  /** Receives a line, without a newline, when ranks have met, an axis is
   * connected, weights are loaded, or the family ends by a failure. It is
   * called on the caller's thread, and must not use the family. */
  void (*log)(void *context, const char *message);
  void *log_context;
} fp8rt_session_options;

/** A program's ranks in this process, with their devices and memory.
 *
 * Where ranks are processes, all make the same calls in the same order. A call
 * that is refused for its arguments changes nothing. Any other failure ends the
 * session: its peers' calls fail too, and it can only be freed.
 *
 * A session and its siblings are a family. They end together, and count as one
 * handle in the rule for threads. */
typedef struct fp8rt_session fp8rt_session;

/** Waits for the other ranks, and checks that they hold the same program, or
 * under --per-replica one with the same collectives over dp.
 * `options` may be NULL. */
FP8RT_CHECKED fp8rt_status fp8rt_session_create(
    const fp8rt_program *program, const fp8rt_session_options *options,
    fp8rt_session **session);

/** Makes a session for another program with the target and mesh of `sibling`.
 * The family shares its options, threads, links, weights, prepared weights and
 * scratch memory. If `share_state` is not 0, the two also share state by name.
 */
FP8RT_CHECKED fp8rt_status fp8rt_session_create_sibling(
    const fp8rt_program *program, fp8rt_session *sibling, int share_state,
    fp8rt_session **session);
FP8RT_API void fp8rt_session_free(fp8rt_session *session);

/** Copies in weights and state by name, and prepares them. Call it once, before
 * the functions below. f16, bf16, f32 and f64 are converted to one another;
 * state that is absent starts as zeros, but a trained weight must be there.
 * NULL is the empty set.
 *
 * What the family already holds is not looked for. If a weight is needed again,
 * it must have the value that it had then. */
FP8RT_CHECKED fp8rt_status fp8rt_session_load(fp8rt_session *session,
                                              const fp8rt_tensors *weights);

/** Replaces the weights of the whole family, and prepares them. State stays. */
FP8RT_CHECKED fp8rt_status fp8rt_session_reload(fp8rt_session *session,
                                                const fp8rt_tensors *weights);

/** Sets all of the program's state from `values`, as a first load does. */
FP8RT_CHECKED fp8rt_status
fp8rt_session_reset_state(fp8rt_session *session, const fp8rt_tensors *values);

/** Sets the state that `values` name, and leaves the rest. Like a load, it
 * passes over names that are no state of the program. */
FP8RT_CHECKED fp8rt_status
fp8rt_session_write_state(fp8rt_session *session, const fp8rt_tensors *values);

/** Bytes, for the whole family in this process. */
typedef struct fp8rt_memory_use {
  /** Weights that calls read: copies, and those read in the caller's memory. */
  uint64_t weights, borrowed;
  uint64_t prepared, state;
  /** The arena, constants, and buffers for inputs and outputs. */
  uint64_t scratch;
  /** Not held: what its sessions have read of given weights and state. */
  uint64_t loaded;
} fp8rt_memory_use;

FP8RT_CHECKED fp8rt_status fp8rt_session_memory(const fp8rt_session *session,
                                                fp8rt_memory_use *use);

/** A tensor's shape in this process: the whole, or if the process is one rank,
 * that rank's part. What only other pipeline stages hold has the shape [0],
 * unless it is an input. */
FP8RT_CHECKED fp8rt_status
fp8rt_session_local_shape(const fp8rt_session *session, uint32_t tensor,
                          size_t *dims, const int64_t **shape);

/** Calls an entry on buffers in the order of its inputs and outputs. They have
 * their local shapes, but an input may also be whole. An output overlaps
 * nothing else. Inputs set earlier are lost, and the outputs cannot be read
 * later.
 *
 * A rank uses its part in place if that is contiguous, is in its own device's
 * memory, and starts on 64 bytes (CPU) or 256 (GPU). Other parts are copied,
 * and `copied_bytes`, which may be NULL, receives their size.
 *
 * `cuda_stream` is NULL, or a CUstream of the GPU of this process's first rank,
 * on which the call is then ordered. With a stream from here or the options,
 * and one rank in this process, the call may only be queued; buffers on the
 * host are done with all the same. */
FP8RT_CHECKED fp8rt_status fp8rt_session_call(
    fp8rt_session *session, uint32_t entry, const fp8rt_buffer *inputs,
    size_t input_count, const fp8rt_buffer *outputs, size_t output_count,
    void *cuda_stream, size_t *copied_bytes);

/** Copies in all of an entry's inputs by name. They stay until they are set
 * again. Their types and shapes must be the program's. */
FP8RT_CHECKED fp8rt_status fp8rt_session_set_inputs(
    fp8rt_session *session, uint32_t entry, const fp8rt_tensors *inputs);

/** Calls an entry, and returns when this process's ranks have finished. With a
 * `cuda_stream`, it only queues the call there, and a later function reports
 * any failure of it. */
FP8RT_CHECKED fp8rt_status fp8rt_session_run(fp8rt_session *session,
                                             uint32_t entry);

/** Copies an output or state into `data`, which has exactly its size. Only the
 * process of rank 0 receives it; the others may pass NULL and 0. */
FP8RT_CHECKED fp8rt_status fp8rt_session_read(fp8rt_session *session,
                                              uint32_t tensor, void *data,
                                              size_t bytes);

/** The same, but every process receives it. */
FP8RT_CHECKED fp8rt_status fp8rt_session_gather(fp8rt_session *session,
                                                uint32_t tensor, void *data,
                                                size_t bytes);

/** Copies an output or state into a buffer of its local shape. The other
 * processes take no part. */
FP8RT_CHECKED fp8rt_status fp8rt_session_read_local(fp8rt_session *session,
                                                    uint32_t tensor,
                                                    const fp8rt_buffer *into);

/** Waits for all processes, and replaces `value` with the largest of theirs. */
FP8RT_CHECKED fp8rt_status fp8rt_session_maximum(fp8rt_session *session,
                                                 int64_t *value);

/** Ends the session after a failure of the caller's own, so that the calls of
 * its peers fail at once, with `reason`. */
FP8RT_API void fp8rt_session_abort(fp8rt_session *session, const char *reason);

/** Returns 1 if a failure has ended the session, and otherwise 0. */
FP8RT_API int fp8rt_session_has_ended(const fp8rt_session *session);

typedef enum fp8rt_collective {
  FP8RT_ALL_REDUCE,
  FP8RT_ALL_GATHER,
  FP8RT_REDUCE_SCATTER,
  FP8RT_ALL_TO_ALL,
  FP8RT_BROADCAST,
  FP8RT_SEND,
  FP8RT_RECV
} fp8rt_collective;

/** Such as "all_reduce". */
FP8RT_API const char *fp8rt_collective_name(fp8rt_collective collective);

typedef struct fp8rt_traffic {
  uint64_t calls;
  /** What the rank contributes: the size of its sources. */
  uint64_t bytes;
} fp8rt_traffic;

/** In place of an entry, stands for fp8rt_session_load. */
#define FP8RT_LOAD UINT32_MAX

/** What the communicators of `rank`, which is in this process, counted in one
 * call of `entry`. It is zero until there has been one. */
FP8RT_CHECKED fp8rt_status fp8rt_session_traffic(const fp8rt_session *session,
                                                 uint32_t rank, uint32_t entry,
                                                 fp8rt_collective collective,
                                                 fp8rt_traffic *traffic);

#ifdef __cplusplus
}
#endif

#endif /* FP8RT_FP8RT_H */
