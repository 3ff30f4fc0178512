// Runs the step on raw arguments from files, and prints the results.
#include "stopwatch.c"

/* Prints the first eight elements of a result. */
#define SHOW(type, position, as, format)                               \
  for (size_t i = 0; i < Bytes[position] / sizeof(type) && i < 9; ++i) \
  i < 8 ? printf(i > 0 ? " " format : "  " format, (as)((type*)memory[position])[i]) : printf(" ...")

/* The blocks of memory are the arguments, the results, the state and the workspace. */
enum { Blocks = sizeof Bytes / sizeof *Bytes, State = Blocks - 2, Workspace = Blocks - 1 };

static _Noreturn void quit(const char* subject, const char* cause) {
  fprintf(stderr, "%s: %s\n", subject, cause);
  exit(1);
}

static void require_success(int error, const char* path) {
  const char* tensor = NULL;
  const char* cause = model_error(error, &tensor);
  if (error == 0) return;
  fprintf(stderr, "%s: %s%s%s\n", path, cause, tensor != NULL ? ": " : "", tensor != NULL ? tensor : "");
  exit(1);
}

/* Returns false if all files are at their end. */
static bool read_arguments(void** memory, FILE** files, char** paths, int count) {
  bool has_more = false;
  for (int i = 0; i < count; ++i) has_more = ungetc(getc(files[i]), files[i]) != EOF || ferror(files[i]) || has_more;
  for (int i = 0; has_more && i < count; ++i) {
    if (fread(memory[i], 1, Bytes[i], files[i]) != Bytes[i]) quit(paths[i], "ends before or within an argument");
  }
  return has_more;
}

int main(int argc, char** argv) {
  const char* load = DEFAULT_LOAD;
  const char* save = NULL;
  const char* out = NULL;
  char* end = NULL;
  long steps = -1;
  int next = 1;
  for (; next + 1 < argc && argv[next][0] == '-'; next += 2) {
    const char* option = argv[next];
    const char* value = argv[next + 1];
    if (strcmp(option, "--load") == 0)
      load = value;
    else if (strcmp(option, "--save") == 0)
      save = value;
    else if (strcmp(option, "--out") == 0)
      out = value;
    else if (strcmp(option, "--steps") != 0 || (steps = strtol(value, &end, 10)) < 0 || end == value || *end != 0)
      break;
  }
  const int given = argc - next;
  if (given != 0 && (given != Arguments || argv[next][0] == '-')) {
    fprintf(stderr,
            "Usage: %s [--steps N] [--load FILE] [--save FILE] [--out FILE] [%d files]\n"
            "Each file holds one raw argument for each step. Without them the arguments are zeros.\n"
            "--load and --save take safetensors; --out gets the raw results of each step.\n",
            argv[0], Arguments);
    return 2;
  }

  void* memory[Blocks];
  FILE* files[Arguments + 1];
  for (int i = 0; i < Blocks; ++i) {
    if ((memory[i] = aligned_alloc(64, Bytes[i] / 64 * 64 + 64)) == NULL) quit(argv[0], "out of memory");
    if (i != Workspace) memset(memory[i], 0, Bytes[i]);
    if (i < given && (files[i] = fopen(argv[next + i], "rb")) == NULL) quit(argv[next + i], "cannot be opened");
  }
  if (load != NULL || HasWeights)
    require_success(model_load(memory[State], load), load);
  else
    fputs("No --load, so the state is all zeros.\n", stderr);
  FILE* results = out != NULL ? fopen(out, "wb") : NULL;
  if (out != NULL && results == NULL) quit(out, "cannot be opened");

  for (long step = 1; step <= steps || (steps < 0 && (given > 0 || step == 1)); ++step) {
    if (given > 0 && !read_arguments(memory, files, argv + next, given)) {
      if (steps >= 0) quit(argv[next], "holds too few steps");
      break;
    }
    const double start = milliseconds();
    RUN_STEP;
    printf("step %ld  %.3f ms", step, milliseconds() - start);
    SHOW_RESULTS;
    printf("\n");
    fflush(stdout);
    for (int i = Arguments; results != NULL && i < State; ++i) fwrite(memory[i], 1, Bytes[i], results);
  }
  if (results != NULL && (ferror(results) || fclose(results) != 0)) quit(out, "cannot be written");
  if (save != NULL) require_success(model_save(memory[State], save), save);
  for (int i = 0; i < given; ++i) fclose(files[i]);
  for (int i = 0; i < Blocks; ++i) free(memory[i]);
  return 0;
}
