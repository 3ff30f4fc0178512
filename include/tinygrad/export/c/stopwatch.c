// The clock of `main` and of the times for each kernel.
#include "specimen.h"

struct watch {
  double elapsed, start;
};

static double milliseconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}
