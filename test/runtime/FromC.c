/*===- FromC.c - The API as a C program uses it ---------------------------===*/

#include "fp8rt/fp8rt.h"

/* Calls the first entry with `x` as its input "x", and reads its first output.
 */
fp8rt_status runFromC(const char *path, const float x[32], float y[32]) {
  const int64_t shape[] = {32};
  const fp8rt_tensor_info input = {"x", FP8RT_F32, 1, shape,
                                   32 * sizeof(float)};
  fp8rt_program *program = NULL;
  fp8rt_session *session = NULL;
  fp8rt_tensors *inputs = NULL;
  fp8rt_entry_info entry;

  fp8rt_status status = fp8rt_program_open(path, &program);
  status = status ? status : fp8rt_program_entry(program, 0, &entry);
  status = status ? status : fp8rt_session_create(program, NULL, &session);
  status = status ? status : fp8rt_session_load(session, NULL);
  status = status ? status : fp8rt_tensors_create(&inputs);
  status = status ? status : fp8rt_tensors_add(inputs, &input, x);
  status = status ? status : fp8rt_session_set_inputs(session, 0, inputs);
  status = status ? status : fp8rt_session_run(session, 0);
  status = status
               ? status
               : fp8rt_session_read(session, entry.outputs[0], y, input.bytes);

  fp8rt_program_free(program);
  fp8rt_session_free(session);
  fp8rt_tensors_free(inputs);
  return status;
}
