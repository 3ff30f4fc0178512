/* Runs raw float32 samples from standard input through the exported denoiser, to standard output. */
#include <stddef.h>

#include "denoiser.h"

enum { block = 16 };

/* All that it asks of a system. A device would talk to its converters here. */
#if __STDC_HOSTED__
#include <unistd.h>
#else
long read(int file, void* bytes, size_t count);
long write(int file, const void* bytes, size_t count);
#endif

static _Alignas(64) char state[DENOISER_STATE_BYTES];
static _Alignas(64) char workspace[DENOISER_WORKSPACE_BYTES];

/* Returns how many bytes there were. */
static size_t receive(char* bytes, size_t count) {
  size_t done = 0;
  while (done < count) {
    const long part = read(0, bytes + done, count - done);
    if (part <= 0) break;
    done += (size_t)part;
  }
  return done;
}

int main(void) {
  if (denoiser_load(state, NULL) != 0) return 1;
  for (;;) {
    float noisy[block] = {0};
    float clean[block];
    const size_t count = receive((char*)noisy, sizeof noisy);
    if (count == 0) return 0;
    denoiser_run(state, workspace, noisy, clean);
    if (write(1, clean, count) != (long)count) return 1;
  }
}
