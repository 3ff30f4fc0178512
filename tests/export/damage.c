/* Loads model.safetensors with each byte replaced in turn. A load that fails must leave the state alone. */
#include <stdio.h>
#include <string.h>

#include "model.h"

static _Alignas(64) char state[MODEL_STATE_BYTES];
static const char untouched[MODEL_STATE_BYTES];

int main(void) {
  static const char replacements[] = "\0\377\"\\{}[],:9u ";
  char bytes[1024];
  FILE* file = fopen("model.safetensors", "r+b");
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  int failures = 0;
  for (size_t at = 0; at < size; ++at) {
    for (size_t i = 0; i < sizeof replacements; ++i) {
      fseek(file, (long)at, SEEK_SET);
      fputc(i + 1 < sizeof replacements ? replacements[i] : bytes[at], file);
      fflush(file);
      memset(state, 0, sizeof state);
      if (model_load(state, "model.safetensors") == 0) continue;
      if (memcmp(state, untouched, sizeof state) != 0) return 1;
      ++failures;
    }
  }
  fclose(file);
  return failures > 1000 && model_load(state, "model.safetensors") == 0 ? 0 : 2;
}
