/*===- export.h - Writing Hugging Face folders --------------------*- C -*-===*\
|*
|* An export is a folder that transformers loads: weights, quantized as a recipe
|* of the compiler does it, with a config and a tokenizer. docs/huggingface.md
|* has the formats. The rules of fp8rt.h for errors, ownership and threads hold.
|*
\*===----------------------------------------------------------------------===*/

#ifndef FP8RT_EXPORT_H
#define FP8RT_EXPORT_H

#include "fp8rt/checkpoint.h"

#ifdef __cplusplus
extern "C" {
#endif

/** NULL or zero is the default of every field after `recipe`. */
typedef struct fp8rt_export_options {
  /** sizeof(fp8rt_export_options), which lets later versions add fields. */
  size_t struct_size;
  /** The folder whose config.json and tokenizer are taken. */
  const char *base;
  /** As for fp8-compile: "NAME", or "NAME,GLOB=NAME". */
  const char *recipe;
  /** Globs of layers that stay wide, between commas. */
  const char *skip;
  /** "fp8" or "compressed-tensors". By default the first, if it can state the
   * recipe. */
  const char *format;
  /** "f32", "bf16" or "f16": every float is first rounded to it. By default,
   * each keeps its type. */
  const char *dtype;
  /** For a checkpoint: globs of its tensors that are not the model's. */
  const char *drop;
  /** The most data in one file, unless one layer has more. Default: 5 GB. */
  uint64_t max_shard_bytes;
  /** For a checkpoint: called with `context` for each tensor that it lacks, and
   * that is taken from `base`. */
  void (*on_base_tensor)(void *context, const char *name);
  void *context;
} fp8rt_export_options;

typedef enum fp8rt_export_kind {
  /** Anything that is never quantized. */
  FP8RT_EXPORT_PLAIN,
  /** A linear layer's weight, [out, in]. */
  FP8RT_EXPORT_LINEAR,
  /** The same as [in, out], as in GPT-2's Conv1D. */
  FP8RT_EXPORT_TRANSPOSED,
  /** [out, in], of a layer that transformers does not replace with its float8
   * one: a subclass of nn.Linear, or one that the model keeps in f32. */
  FP8RT_EXPORT_UNREPLACED
} fp8rt_export_kind;

typedef struct fp8rt_export_tensor {
  /** Its `bytes` are not read. */
  fp8rt_tensor_info info;
  fp8rt_export_kind kind;
  /** NULL, or the tensor whose values it has, and to which transformers ties it
   * if the config says tie_word_embeddings. */
  const char *tied_to;
} fp8rt_export_tensor;

typedef struct fp8rt_export fp8rt_export;

/** Checks all that can be checked without values, and starts a hidden folder
 * beside `path`. That must not exist, or hold only what the export replaces. */
FP8RT_CHECKED fp8rt_status fp8rt_export_create(
    const char *path, const fp8rt_export_tensor *tensors, size_t count,
    const fp8rt_export_options *options, fp8rt_export **folder);

/** Takes the values of a tensor that is not tied, from host memory, and keeps
 * none of them. Tensors may come in any order. */
FP8RT_CHECKED fp8rt_status fp8rt_export_write(fp8rt_export *folder,
                                              const char *name,
                                              const fp8rt_buffer *buffer);

/** Once all tensors are written, syncs the folder and puts it at its path. */
FP8RT_CHECKED fp8rt_status fp8rt_export_finish(fp8rt_export *folder);

/** If it is not finished, it leaves nothing behind. */
FP8RT_API void fp8rt_export_free(fp8rt_export *folder);

/** Exports the weights in a checkpoint, and those of `base` that it lacks, one
 * at a time. Linear layers are told by their names. */
FP8RT_CHECKED fp8rt_status
fp8rt_checkpoint_export(const fp8rt_checkpoint *checkpoint, const char *path,
                        const fp8rt_export_options *options);

#ifdef __cplusplus
}
#endif

#endif /* FP8RT_EXPORT_H */
