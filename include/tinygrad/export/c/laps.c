// Prints the time of each kernel. Printing stays outside the times.
#include "stopwatch.c"

static struct watch start_watch(void) {
  printf("%10s %10s  %s\n", "elapsed ms", "own ms", "kernel");
  return (struct watch){0, milliseconds()};
}

static void lap(struct watch* watch, const char* kernel) {
  const double own = milliseconds() - watch->start;
  watch->elapsed += own;
  printf("%10.3f %10.3f  %s\n", watch->elapsed, own, kernel);
  watch->start = milliseconds();
}
