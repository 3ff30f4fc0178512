// Stands for load_and_save.c where the weights are in the source.
#include "specimen.h"

int model_load(void* state, const char* safetensors_path) {
  if (safetensors_path != NULL) return 1;
  prepare(state);
  return 0;
}

int model_save(const void* state, const char* safetensors_path) { return 1; }

const char* model_error(int error, const char** tensor) {
  if (tensor != NULL) *tensor = NULL;
  if (error == 11) return "a length is out of range, or differs from one that it meets";
  return error == 0 ? "no error" : "the weights are embedded, so no file is read or written";
}
