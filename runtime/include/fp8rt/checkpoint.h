/*===- checkpoint.h - Sharded checkpoints -------------------------*- C -*-===*\
|*
|* A checkpoint is a folder of safetensors shards with a manifest, which
|* docs/formats.md defines. Ranks save the boxes of tensors that they hold,
|* and any other ranks load the boxes that they want. The rules of fp8rt.h for
|* errors, ownership and threads hold here too.
|*
|* All ranks of a session or group make a save or load together, and see one
|* file system. Bad arguments on any rank, a damaged checkpoint or a full disk
|* fail the call on every rank with one message. That changes no tensor and no
|* earlier checkpoint, and the session or group goes on. Losing a rank, or an
|* interrupt, ends it.
|*
\*===----------------------------------------------------------------------===*/

#ifndef FP8RT_CHECKPOINT_H
#define FP8RT_CHECKPOINT_H

#include "fp8rt/collectives.h"

#ifdef __cplusplus
extern "C" {
#endif

/*===--- Shards -----------------------------------------------------------===*/

/** 4-bit codes are u8, two to a byte, with the low half first. */
typedef enum fp8rt_packing {
  FP8RT_UNPACKED,
  FP8RT_PACKED_INT4,
  FP8RT_PACKED_UINT4
} fp8rt_packing;

/** A shard's element stands for (code - zero point) * scale, with those of its
 * block. Blocks count from the shard's own first element, so each shard may
 * have scales of its own. */
typedef struct fp8rt_quantization {
  /** A block's extent in each dimension; -1 is all of the shard. A last block
   * may be short. */
  const int64_t *block;
  /** One for each block, row-major: e8m0, f16, bf16 or f32. Only their number
   * matters, not their shape. */
  fp8rt_buffer scales;
  /** NULL, or likewise of i8 or u8. */
  const fp8rt_buffer *zero_points;
  fp8rt_packing packing;
  /** With packing, the buffer of codes has half the extent in this dimension,
   * rounded up, and the shard's offset is even. Blocks, offsets and the whole
   * shape still count values. */
  uint32_t packed_dim;
} fp8rt_quantization;

/** A box of a tensor, dense in host or CUDA memory. Work queued on it must have
 * finished. A rank may have any number of boxes of a tensor, and empty ones. */
typedef struct fp8rt_shard {
  /** UTF-8. Scales are stored under the name plus ".scale", and zero points
   * plus ".zero_point". */
  const char *name;
  fp8rt_buffer buffer;
  /** Where it starts in the whole tensor. NULL is the origin. */
  const int64_t *offsets;
  /** NULL is the buffer's shape. A load checks it against the checkpoint's. */
  const int64_t *whole_shape;
  /** In a save, equal boxes are replicas, and are written once. Where they
   * differ, the lowest number counts; two with one number are then an error. */
  uint32_t replica;
  /** NULL unless the buffer holds codes. */
  const fp8rt_quantization *quantization;
  /** NULL, or UTF-8 of the caller's that a save keeps with the tensor. */
  const char *attributes;
} fp8rt_shard;

/*===--- Saving and loading -----------------------------------------------===*/

/** How ranks that want equal boxes come by them. */
typedef enum fp8rt_exchange {
  /** One reads each box and sends it to the others, box after box. */
  FP8RT_EXCHANGE_BROADCAST,
  /** The same, but in rounds, in each of which all readers send at once. */
  FP8RT_EXCHANGE_GATHER_ROUNDS,
  /** All read. */
  FP8RT_EXCHANGE_NONE
} fp8rt_exchange;

/** One rank's bytes of tensor data in one save or load. */
typedef struct fp8rt_checkpoint_traffic {
  /** Reads count whole blocks of the checksums. */
  uint64_t written, read;
  /** From other ranks. */
  uint64_t received;
} fp8rt_checkpoint_traffic;

typedef struct fp8rt_checkpoint fp8rt_checkpoint;

/** Zero is the default of every field but the first, and NULL stands for all
 * defaults. */
typedef struct fp8rt_checkpoint_options {
  /** sizeof(fp8rt_checkpoint_options), which lets later versions add fields. */
  size_t struct_size;
  /** If not NULL, the caller has found its own arguments bad. The call then
   * fails on every rank, with this reason. */
  const char *refusal;
  /** NULL, or an entry for each rank that makes this call, which it fills. */
  fp8rt_checkpoint_traffic *traffic;

  /** Saving: if not 0, the lowest replica writes all of a box. By default,
   * replicas share the writing. */
  int serial;
  /** Saving: UTF-8 of the caller's for the manifest. Rank 0's counts. */
  const char *metadata;
  /** Saving a session: where its frozen weights are found, if they are to be
   * saved too. A session does not keep them in their own form. */
  const fp8rt_tensors *weights;

  /** Loading. */
  fp8rt_exchange exchange;
  /** Loading: if not 0, what the checkpoint lacks stays as it is. By default,
   * that is an error. What only the checkpoint has is always ignored. */
  int allow_missing;
  /** Loading: NULL, or an open checkpoint, which is read in place of `path`. */
  const fp8rt_checkpoint *checkpoint;
  /** Restoring a session: NULL, or the names of all the state that is wanted.
   * The rest stays as it is, or comes from fp8rt_session_load. */
  const char *const *only;
  size_t only_count;
} fp8rt_checkpoint_options;

/** A save that goes on in the background, on threads and links of its own. It
 * needs neither the buffers nor the session or group any more. A later save,
 * load or open of its path in this process waits for it. */
typedef struct fp8rt_saving fp8rt_saving;

/** Fails if it is clear already that a save could not go to `path`, so that a
 * long run can ask at its start. It changes nothing. */
FP8RT_CHECKED fp8rt_status fp8rt_checkpoint_check_destination(const char *path);

/** Saves the shards of all ranks of `group`, or if that is NULL, just these.
 * Together they must cover each tensor once, replicas apart. The checkpoint
 * appears at `path`, or takes the place of the one there, only when all ranks
 * have synced their files.
 *
 * If `background` is not NULL, the call returns once it has copied what this
 * rank writes, and gives a handle there. All ranks choose alike. */
FP8RT_CHECKED fp8rt_status fp8rt_checkpoint_save(
    const char *path, fp8rt_group *group, const fp8rt_shard *shards,
    size_t count, const fp8rt_checkpoint_options *options,
    fp8rt_saving **background);

/** Fills each shard's buffers, after all ranks have checked all that they read.
 * f16, bf16, f32 and f64 are converted to one another, and a quantized tensor
 * is dequantized into any of them. Nothing is ever quantized: a quantized shard
 * gets the saved codes, so each of its blocks must lie where the saved scales
 * are equal. Codes are not loaded without their scales. */
FP8RT_CHECKED fp8rt_status fp8rt_checkpoint_load(
    const char *path, fp8rt_group *group, const fp8rt_shard *shards,
    size_t count, const fp8rt_checkpoint_options *options);

/** Saves the state of a loaded session, and of the siblings that share it, with
 * `extras`, which are shards of this process's first rank. */
FP8RT_CHECKED fp8rt_status fp8rt_session_save(
    fp8rt_session *session, const char *path, const fp8rt_shard *extras,
    size_t count, const fp8rt_checkpoint_options *options,
    fp8rt_saving **background);

/** Loads that state, by name or alias, and `extras`. It may come before
 * fp8rt_session_load, which then needs only the frozen weights. For those,
 * fp8rt_tensors_open takes a checkpoint too. It has the parts of a quantized
 * tensor as NAME.qdata, NAME.scale and NAME.zero_point. */
FP8RT_CHECKED fp8rt_status fp8rt_session_restore(
    fp8rt_session *session, const char *path, const fp8rt_shard *extras,
    size_t count, const fp8rt_checkpoint_options *options);

/** Returns 1 if the save has succeeded or failed, and otherwise 0. */
FP8RT_API int fp8rt_saving_is_done(const fp8rt_saving *saving);

/** Waits until the checkpoint is in place, or gives the failure. The other
 * ranks take no part. */
FP8RT_CHECKED fp8rt_status fp8rt_saving_wait(const fp8rt_saving *saving);

/** Waits too, and drops any failure. */
FP8RT_API void fp8rt_saving_free(fp8rt_saving *saving);

/*===--- Reading, in one process ------------------------------------------===*/

/** Gives 1 if `path` holds a checkpoint, even a damaged one or one that a save
 * which died has left under another name. fp8rt_tensors_open goes by this. */
FP8RT_CHECKED fp8rt_status fp8rt_checkpoint_exists(const char *path,
                                                   int *exists);

/** Checks the manifest and every shard's header, and reads no data. A folder of
 * PyTorch's shards, which has no manifest and no checksums, opens too. The
 * handle outlasts a save over its path. */
FP8RT_CHECKED fp8rt_status fp8rt_checkpoint_open(const char *path,
                                                 fp8rt_checkpoint **checkpoint);
FP8RT_API void fp8rt_checkpoint_free(fp8rt_checkpoint *checkpoint);

typedef struct fp8rt_checkpoint_info {
  /** Of the manifest, or 0 without one. */
  uint32_t version;
  /** Tensors are numbered from 0 up to their count, in the order of their
   * names. Scales and zero points are not among them. */
  uint32_t files, tensors;
  /** Of all tensor data. */
  uint64_t bytes;
  /** Empty if there is none. */
  const char *metadata;
} fp8rt_checkpoint_info;

typedef struct fp8rt_saved_tensor {
  /** The shape counts values, and the type and bytes are those of the codes. */
  fp8rt_tensor_info info;
  uint32_t pieces;
  /** Empty if there are none. */
  const char *attributes;

  /** NULL unless it is quantized. Then the largest block with which the whole
   * tensor can be read, whatever scales its shards had. */
  const int64_t *block;
  fp8rt_dtype scale_dtype, zero_point_dtype;
  int has_zero_points;
  fp8rt_packing packing;
  uint32_t packed_dim;
} fp8rt_saved_tensor;

FP8RT_CHECKED fp8rt_status fp8rt_checkpoint_describe(
    const fp8rt_checkpoint *checkpoint, fp8rt_checkpoint_info *info);
FP8RT_CHECKED fp8rt_status
fp8rt_checkpoint_tensor(const fp8rt_checkpoint *checkpoint, uint32_t tensor,
                        fp8rt_saved_tensor *info);

/** Fills shards as fp8rt_checkpoint_load does without a group. */
FP8RT_CHECKED fp8rt_status
fp8rt_checkpoint_read(const fp8rt_checkpoint *checkpoint,
                      const fp8rt_shard *shards, size_t count);

/** Checks all data against its checksums, if it has any. */
FP8RT_CHECKED fp8rt_status
fp8rt_checkpoint_verify(const fp8rt_checkpoint *checkpoint);

/** The same for one tensor with its scales, so that ranks can share the work.
 */
FP8RT_CHECKED fp8rt_status fp8rt_checkpoint_verify_tensor(
    const fp8rt_checkpoint *checkpoint, uint32_t tensor);

/** Writes whole tensors to one safetensors file, whole or not at all. It holds
 * a few MB of them at a time. */
FP8RT_CHECKED fp8rt_status
fp8rt_checkpoint_merge(const fp8rt_checkpoint *checkpoint, const char *path);

#ifdef __cplusplus
}
#endif

#endif /* FP8RT_CHECKPOINT_H */
