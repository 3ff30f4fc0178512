// The `main` that an export may have: it runs the step on raw arguments from files, and prints the results.
#pragma once

#include <string>

#include "tinygrad/base/text.hpp"
#include "tinygrad/export/c_calls.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// $0 is the export's name, $1 its macros' prefix, $2 the number of arguments, $3 the bytes of each and of each result,
/// $4 the pointers to them, $5 the statements that print the results, $6 the default for --load,
/// $7 the statements that load.
inline constexpr std::string_view c_main = R"c(
#define SHOW(type, position, as, format)                                                     \
  for (size_t i = 0; i < Bytes[position] / sizeof(type) && i < 9; ++i)                       \
    i < 8 ? printf(i > 0 ? " " format : "  " format, (as)((type*)memory[position])[i]) : printf(" ...")

enum { Arguments = $2 };
static const size_t Bytes[] = {$3$1_STATE_BYTES, $1_WORKSPACE_BYTES};
enum { Blocks = sizeof Bytes / sizeof *Bytes, State = Blocks - 2, Workspace = Blocks - 1 };

static _Noreturn void quit(const char* subject, const char* cause) {
  fprintf(stderr, "%s: %s\n", subject, cause);
  exit(1);
}

static void require_success(int error, const char* path) {
  const char* tensor = NULL;
  const char* cause = $0_error(error, &tensor);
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
  const char *load = $6, *save = NULL, *out = NULL;
  char* end = NULL;
  long steps = -1;
  int next = 1;
  for (; next + 1 < argc && argv[next][0] == '-'; next += 2) {
    const char *option = argv[next], *value = argv[next + 1];
    if (strcmp(option, "--load") == 0) load = value;
    else if (strcmp(option, "--save") == 0) save = value;
    else if (strcmp(option, "--out") == 0) out = value;
    else if (strcmp(option, "--steps") != 0 || (steps = strtol(value, &end, 10)) < 0 || end == value || *end != 0) break;
  }
  const int given = argc - next;
  if (given != 0 && (given != Arguments || argv[next][0] == '-')) {
    fprintf(stderr, "Usage: %s [--steps N] [--load FILE] [--save FILE] [--out FILE] [%d files]\n"
            "Each file holds one raw argument for each step. Without them the arguments are zeros.\n"
            "--load and --save take safetensors; --out gets the raw results of each step.\n", argv[0], Arguments);
    return 2;
  }

  void* memory[Blocks];
  FILE* files[Arguments + 1];
  for (int i = 0; i < Blocks; ++i) {
    if ((memory[i] = aligned_alloc(64, Bytes[i] / 64 * 64 + 64)) == NULL) quit("$0", "out of memory");
    if (i != Workspace) memset(memory[i], 0, Bytes[i]);
    if (i < given && (files[i] = fopen(argv[next + i], "rb")) == NULL) quit(argv[next + i], "cannot be opened");
  }
$7  FILE* results = out != NULL ? fopen(out, "wb") : NULL;
  if (out != NULL && results == NULL) quit(out, "cannot be opened");

  for (long step = 1; step <= steps || (steps < 0 && (given > 0 || step == 1)); ++step) {
    if (given > 0 && !read_arguments(memory, files, argv + next, given)) {
      if (steps >= 0) quit(argv[next], "holds too few steps");
      break;
    }
    const double start = milliseconds();
    $0_run(memory[State], memory[Workspace]$4);
    printf("step %ld  %.3f ms", step, milliseconds() - start);
$5    printf("\n");
    fflush(stdout);
    for (int i = Arguments; results != NULL && i < State; ++i) fwrite(memory[i], 1, Bytes[i], results);
  }
  if (results != NULL && (ferror(results) || fclose(results) != 0)) quit(out, "cannot be written");
  if (save != NULL) require_success($0_save(memory[State], save), save);
  for (int i = 0; i < given; ++i) fclose(files[i]);
  for (int i = 0; i < Blocks; ++i) free(memory[i]);
  return 0;
}
)c";

/// Narrow floats show as their bits.
inline std::string c_show(DType dtype, int position) {
  const std::string_view how = is_narrow_float(dtype) ? R"(unsigned, "0x%04x")"
                               : is_float(dtype)      ? R"(double, "%.9g")"
                               : is_signed(dtype)     ? R"(long long, "%lld")"
                                                      : R"(unsigned long long, "%llu")";
  return text_of("    SHOW(", c_element_type(dtype), ", ", position, ", ", how, ");\n");
}

/// `parameters` are the step's `arguments`, and then its results.
inline std::string main_program(const std::string& name, Span<const ExportedBuffer> parameters, int arguments,
                                Weights weights, const std::string& weights_file) {
  std::string bytes;
  std::string pointers;
  std::string shows;
  for (int i = 0; i < parameters.size(); ++i) {
    bytes += text_of(parameters[i].bytes, ", ");
    pointers += text_of(", memory[", i, "]");
    if (i >= arguments) shows += c_show(parameters[i].dtype, i);
  }
  const std::string load = text_of("require_success(", name, "_load(memory[State], load), load);\n");
  const std::string loading =
      weights != Weights::none
          ? "  " + load
          : "  if (load != NULL) " + load + "  else fputs(\"No --load, so the state is all zeros.\\n\", stderr);\n";
  return spelled(c_main, {name, in_upper_case(name), text_of(arguments), bytes, pointers, shows,
                          weights == Weights::file ? c_string_literal(weights_file) : "NULL", loading});
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
