/* Calls a program's first entry on buffers of our own.
 *
 *   infer PROGRAM WEIGHTS INPUTS OUTPUTS
 *
 * The last three are safetensors files. */

#include <fp8rt/fp8rt.h>

#include <stdio.h>
#include <stdlib.h>

static void check(fp8rt_status status) {
  if (!status)
    return;
  fprintf(stderr, "infer: %s\n", fp8rt_status_message(status));
  exit(1);
}

static void *allocate(size_t count, size_t bytes) {
  void *memory = calloc(count + 1, bytes);
  if (!memory) {
    perror("infer");
    exit(1);
  }
  return memory;
}

static fp8rt_tensor_info describe(const fp8rt_program *program,
                                  uint32_t tensor) {
  fp8rt_tensor_info info;
  fp8rt_role role;
  check(fp8rt_program_tensor(program, tensor, &info, &role));
  return info;
}

static fp8rt_buffer onHost(fp8rt_tensor_info info, const void *data) {
  return (fp8rt_buffer){(void *)data, info.dtype, info.dims,
                        info.shape,   FP8RT_HOST, 0};
}

int main(int argc, char **argv) {
  if (argc != 5) {
    fputs("usage: infer PROGRAM WEIGHTS INPUTS OUTPUTS\n", stderr);
    return 2;
  }
  fp8rt_program *program;
  fp8rt_session *session;
  fp8rt_tensors *weights, *given, *results;
  check(fp8rt_program_open(argv[1], &program));
  /* Without options, all ranks run as threads of this process. */
  check(fp8rt_session_create(program, NULL, &session));
  check(fp8rt_tensors_open(argv[2], &weights));
  check(fp8rt_session_load(session, weights));
  fp8rt_tensors_free(weights);

  fp8rt_entry_info entry;
  check(fp8rt_program_entry(program, 0, &entry));
  check(fp8rt_tensors_open(argv[3], &given));
  fp8rt_buffer *inputs = allocate(entry.input_count, sizeof *inputs);
  for (uint32_t i = 0; i < entry.input_count; ++i) {
    fp8rt_tensor_info info;
    const void *data;
    check(fp8rt_tensors_get(given, describe(program, entry.inputs[i]).name,
                            &info, &data));
    inputs[i] = onHost(info, data);
  }

  check(fp8rt_tensors_create(&results));
  fp8rt_buffer *outputs = allocate(entry.output_count, sizeof *outputs);
  for (uint32_t i = 0; i < entry.output_count; ++i) {
    fp8rt_tensor_info info = describe(program, entry.outputs[i]);
    outputs[i] = onHost(info, allocate(info.bytes, 1));
    check(fp8rt_tensors_add(results, &info, outputs[i].data));
  }

  check(fp8rt_session_call(session, 0, inputs, entry.input_count, outputs,
                           entry.output_count, NULL, NULL));
  check(fp8rt_tensors_save(results, argv[4]));

  fp8rt_tensors_free(results);
  for (uint32_t i = 0; i < entry.output_count; ++i)
    free(outputs[i].data);
  free(outputs);
  free(inputs);
  fp8rt_tensors_free(given);
  fp8rt_session_free(session);
  fp8rt_program_free(program);
  return 0;
}
