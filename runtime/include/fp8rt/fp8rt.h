/*===- fp8rt.h - The C API of the fp8c runtime --------------------*- C -*-===*\
|*
|* Open a program, create a session for it, load weights; then set inputs, run
|* an entry and read its outputs, as often as needed. Tensors in and out are
|* whole, dense and row-major, whatever the mesh.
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

/*===--- Tensors on the host ----------------------------------------------===*/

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

/** A set of named tensors. */
typedef struct fp8rt_tensors fp8rt_tensors;

/** Makes an empty set. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_create(fp8rt_tensors **tensors);

/** Maps a safetensors file, which must not change until the set is freed. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_open(const char *path,
                                              fp8rt_tensors **tensors);

/** Adds a view of `data`, which must stay valid while the set is in use. It
 * need not be aligned. */
FP8RT_CHECKED fp8rt_status fp8rt_tensors_add(fp8rt_tensors *tensors,
                                             const fp8rt_tensor_info *info,
                                             const void *data);

/** Looks a tensor up. Its data need not be aligned. */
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

/** Every schedule's steps, as lines of text for people to read. */
FP8RT_CHECKED fp8rt_status fp8rt_program_listing(const fp8rt_program *program,
                                                 const char **text);

/*===--- Sessions ---------------------------------------------------------===*/

/** A map that the ranks of one session share. It starts empty, and each key is
 * set once. Both functions return 0 on success. They are called only within
 * fp8rt_session_create, on its thread. */
typedef struct fp8rt_store {
  void *context;
  int (*set)(void *context, const char *key, const void *value, size_t bytes);
  /** Waits up to `timeout_seconds` for the key. The value must stay valid until
   * the next call. */
  int (*get)(void *context, const char *key, double timeout_seconds,
             const void **value, size_t *bytes);
} fp8rt_store;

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
   * With neither, it runs all ranks, and the fields after them are not used. */
  const char *rendezvous_dir;
  const fp8rt_store *store;
  uint32_t rank, world_size;
  /** The rank's number on its host. Modulo the number of GPUs, it picks one. */
  uint32_t local_rank;
  /** Such as "eth0". By default, what GLOO_SOCKET_IFNAME names, or else that of
   * the host's name. */
  const char *network_interface;
} fp8rt_session_options;

/** A program's ranks in this process, with their devices and memory.
 *
 * Where ranks are processes, all make the same calls in the same order. A call
 * that is refused for its arguments changes nothing. Any other failure ends the
 * session: its peers' calls fail too, and it can only be freed. */
typedef struct fp8rt_session fp8rt_session;

/** Waits for the other ranks, and checks that they hold the same program.
 * `options` may be NULL. */
FP8RT_CHECKED fp8rt_status fp8rt_session_create(
    const fp8rt_program *program, const fp8rt_session_options *options,
    fp8rt_session **session);
FP8RT_API void fp8rt_session_free(fp8rt_session *session);

/** Copies in weights and state by name, and prepares them. Call it once, before
 * the functions below. f16, bf16, f32 and f64 are converted to one another;
 * state that is absent starts as zeros. NULL is the empty set. */
FP8RT_CHECKED fp8rt_status fp8rt_session_load(fp8rt_session *session,
                                              const fp8rt_tensors *weights);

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

/** Waits for all processes, and replaces `value` with the largest of theirs. */
FP8RT_CHECKED fp8rt_status fp8rt_session_maximum(fp8rt_session *session,
                                                 int64_t *value);

/** Ends the session after a failure of the caller's own, so that the calls of
 * its peers fail at once, with `reason`. */
FP8RT_API void fp8rt_session_abort(fp8rt_session *session, const char *reason);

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
