// This file is generated: do not edit it. Change export/c/ or js/, and run `cmake -P cmake/single_include.cmake`.
#pragma once

#include <string_view>

#include "tinygrad/base/config.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::c_pieces {

inline constexpr std::string_view header_reader = R"c(
enum Failure {
  Unopened = 1,
  Malformed,
  WrongLength,
  Missing,
  Unknown,
  Repeated,
  WrongType,
  WrongShape,
  Unread,
  Unwritten,
  BadLength
};

/* An error holds its kind and the entry at fault, which is -1 for none. */
static int failure(enum Failure kind, int entry) { return (int)kind + 16 * (entry + 1); }

struct Reader {
  FILE* file;
  u64 left;
  int next;
};
struct Text {
  size_t length;
  char bytes[LongestText];
}; /* One that is longer keeps only its length. */
struct Range {
  u64 begin, end;
  bool is_there;
};

static int advance(struct Reader* in) {
  const int taken = in->next;
  in->next = in->left > 0 ? getc(in->file) : EOF;
  in->left -= in->left > 0;
  return taken;
}

static int peek(struct Reader* in) {
  while (in->next == ' ' || in->next == '\t' || in->next == '\n' || in->next == '\r') advance(in);
  return in->next;
}

static bool take(struct Reader* in, int wanted) { return peek(in) == wanted && advance(in) == wanted; }

static void append(struct Text* text, u32 byte) {
  if (text->length < LongestText) text->bytes[text->length] = (char)byte;
  ++text->length;
}

static bool is_text(const struct Text* text, const char* bytes, size_t length) {
  return text->length == length && memcmp(text->bytes, bytes, length) == 0;
}

static bool read_hex(struct Reader* in, u32* code) {
  static const char digits[] = "0123456789abcdef0123456789ABCDEF";
  *code = 0;
  for (int i = 0; i < 4; ++i) {
    const char* digit = memchr(digits, advance(in), sizeof digits - 1);
    if (digit == NULL) return false;
    *code = *code * 16 + (u32)(digit - digits) % 16;
  }
  return true;
}

static bool read_escape(struct Reader* in, struct Text* text) {
  static const char letters[] = "\"\\/bfnrt";
  static const char meanings[] = "\"\\/\b\f\n\r\t";
  const int letter = advance(in);
  const char* known = memchr(letters, letter, sizeof letters - 1);
  u32 code = 0;
  u32 low = 0;
  if (known != NULL) {
    code = (u32)meanings[known - letters];
  } else if (letter != 'u' || !read_hex(in, &code)) {
    return false;
  } else if (code >> 10 == 0xd800 >> 10) { /* the first of a pair of surrogates */
    if (advance(in) != '\\') return false;
    if (advance(in) != 'u' || !read_hex(in, &low) || low >> 10 != 0xdc00 >> 10) return false;
    code = 0x10000 + (code % 1024 << 10) + low % 1024;
  }
  /* In UTF-8, a first byte that counts the bytes in its high bits, and `more` of six bits each. */
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  append(text, (more > 0 ? 0xf80u >> more & 0xf0 : 0) | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i) append(text, 0x80 | (code >> 6 * i & 0x3f));
  return true;
}

static bool read_text(struct Reader* in, struct Text* text) {
  text->length = 0;
  if (!take(in, '"')) return false;
  for (int c = advance(in); c != '"'; c = advance(in)) {
    if (c < ' ' || (c == '\\' && !read_escape(in, text))) return false;
    if (c != '\\') append(text, (u32)c);
  }
  return true;
}

/* Returns how many there are, of which it keeps `most`, or -1. */
static int read_numbers(struct Reader* in, u64* numbers, int most) {
  int count = 0;
  if (!take(in, '[')) return -1;
  if (take(in, ']')) return 0;
  do {
    u64 number = 0;
    if (peek(in) < '0' || in->next > '9' || count > 1000) return -1;
    while (in->next >= '0' && in->next <= '9') {
      if (number >= UINT64_MAX / 100) return -1;
      number = number * 10 + (u64)(advance(in) - '0');
    }
    if (count < most) numbers[count] = number;
    ++count;
  } while (take(in, ','));
  return take(in, ']') ? count : -1;
}

static bool skip_value(struct Reader* in, struct Text* text) {
  for (u64 depth = 0; depth > 0 || (peek(in) != ',' && in->next != '}');) {
    if (peek(in) == EOF || (in->next == '"' && !read_text(in, text))) return false;
    if (peek(in) == '"' || (depth == 0 && (in->next == ',' || in->next == '}'))) continue;
    const int c = advance(in);
    if (c == '{' || c == '[') ++depth;
    if ((c == '}' || c == ']') && depth-- == 0) return false;
  }
  return true;
}

static int read_entry(struct Reader* in, struct Text* text, int position, struct Range* range) {
  const struct Entry* entry = &Entries[position];
  u64 shape[MostAxes];
  u64 offsets[2] = {0, 0};
  int rank = -1;
  int ends = -1;
  int type_fits = -1;
  if (!take(in, '{')) return failure(Malformed, position);
  do {
    bool is_read = read_text(in, text) && take(in, ':');
    if (is_read && is_text(text, "dtype", 5)) {
      is_read = read_text(in, text);
      type_fits = is_text(text, entry->type, strlen(entry->type));
    } else if (is_read && is_text(text, "shape", 5)) {
      is_read = (rank = read_numbers(in, shape, MostAxes)) >= 0;
    } else if (is_read && is_text(text, "data_offsets", 12)) {
      is_read = (ends = read_numbers(in, offsets, 2)) == 2;
    } else {
      is_read = is_read && skip_value(in, text);
    }
    if (!is_read) return failure(Malformed, position);
  } while (take(in, ','));
  if (!take(in, '}') || rank < 0 || ends < 0 || type_fits < 0 || offsets[0] > offsets[1])
    return failure(Malformed, position);
  *range = (struct Range){offsets[0], offsets[1], true};
  if (entry->same_as < 0) return 0;
  if (!type_fits) return failure(WrongType, position);
  if (rank != entry->rank || memcmp(shape, entry->shape, (size_t)rank * sizeof(u64)) != 0)
    return failure(WrongShape, position);
  return range->end - range->begin == entry->bytes ? 0 : failure(WrongLength, position);
}

static int read_header(struct Reader* in, struct Range* ranges) {
  struct Text text;
  if (!take(in, '{')) return failure(Malformed, -1);
  if (peek(in) != '}') do {
      if (!read_text(in, &text) || !take(in, ':')) return failure(Malformed, -1);
      if (is_text(&text, "__metadata__", 12)) {
        if (!skip_value(in, &text)) return failure(Malformed, -1);
        continue;
      }
      int position = 0;
      while (position < EntryCount && !is_text(&text, Entries[position].name, Entries[position].length)) ++position;
      if (position == EntryCount) return failure(Unknown, -1);
      if (ranges[position].is_there) return failure(Repeated, position);
      const int error = read_entry(in, &text, position, &ranges[position]);
      if (error != 0) return error;
    } while (take(in, ','));
  return take(in, '}') && peek(in) == EOF && in->left == 0 ? 0 : failure(Malformed, -1);
}
)c";

inline constexpr std::string_view kernel_settings = R"c(
#ifdef __FAST_MATH__
#error "these kernels rely on exact rounding, infinities and NaN: build this file without -ffast-math"
#endif

/* A product and a sum fuse only where a kernel says so. */
#if defined(__clang__) && KERNELS_FUSE
#pragma STDC FP_CONTRACT ON
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* All functions of a kernel take all its buffers, and a variable may lose its last use when an index folds. */
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#endif

#ifdef _OPENMP
#include <omp.h>
#define THREADS (omp_get_max_threads() < MOST_THREADS ? omp_get_max_threads() : MOST_THREADS)
#define IN_PARALLEL _Pragma("omp parallel for schedule(dynamic) num_threads(THREADS)")
#define THREAD ((size_t)omp_get_thread_num())
#else
#define IN_PARALLEL
#define THREAD 0
#endif

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;
)c";

inline constexpr std::string_view laps = R"c(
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
)c";

inline constexpr std::string_view load_and_save = R"c(
/* Each tensor must be there under one of its names, and together they must cover the data without overlapping. */
static int check_ranges(const struct Range* ranges, u64 data_bytes) {
  u64 covered = 0;
  for (int i = 0; i < EntryCount; ++i) {
    bool is_there = Entries[i].same_as != i;
    for (int j = 0; j < EntryCount; ++j) {
      is_there = is_there || (Entries[j].same_as == i && ranges[j].is_there);
      if (j < i && ranges[i].begin < ranges[j].end && ranges[j].begin < ranges[i].end) return failure(Malformed, i);
    }
    if (!is_there) return failure(Missing, i);
    if (ranges[i].end > data_bytes) return failure(WrongLength, i);
    covered += ranges[i].end - ranges[i].begin;
  }
  return covered == data_bytes ? 0 : failure(WrongLength, -1);
}

static int load_from(void* state, FILE* file) {
  struct Range ranges[EntryCount + 1] = {{0, 0, false}};
  struct Reader in = {file, 0, ' '};
  const long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  if (size < 0 || fseek(file, 0, SEEK_SET) != 0) return failure(Unopened, -1);
  if (fread(&in.left, 8, 1, file) != 1 || in.left > (u64)size - 8) return failure(Malformed, -1);
  const u64 start = 8 + in.left;
  int error = read_header(&in, ranges);
  if (error == 0) error = check_ranges(ranges, (u64)size - start);
  for (int i = EntryCount - 1; error == 0 && i >= 0; --i) {
    const struct Entry* entry = &Entries[i];
    if (!ranges[i].is_there || entry->same_as < 0) continue;
    if (fseek(file, (long)(start + ranges[i].begin), SEEK_SET) != 0 ||
        fread(AT(char, state, entry->offset), 1, entry->bytes, file) != entry->bytes)
      error = failure(Unread, i);
  }
  return error;
}

int model_load(void* state, const char* safetensors_path) {
  FILE* file = safetensors_path != NULL ? fopen(safetensors_path, "rb") : NULL;
  if (file == NULL) return failure(Unopened, -1);
  const int error = load_from(state, file);
  fclose(file);
  if (error == 0) prepare(state);
  return error;
}

static bool save_to(const void* state, FILE* file) {
  unsigned long long end = 0;
  fputs("        {\"__metadata__\":{\"format\":\"pt\"}", file);
  for (int i = 0; i < EntryCount; ++i) {
    const struct Entry* entry = &Entries[i];
    if (entry->same_as != i) continue;
    fputs(",\"", file);
    for (size_t at = 0; at < entry->length; ++at) {
      const unsigned char c = (unsigned char)entry->name[at];
      fprintf(file, c < ' ' || c == '"' || c == '\\' ? "\\u%04x" : "%c", c);
    }
    fprintf(file, "\":{\"dtype\":\"%s\",\"shape\":[", entry->type);
    for (int axis = 0; axis < entry->rank; ++axis)
      fprintf(file, axis > 0 ? ",%llu" : "%llu", (unsigned long long)entry->shape[axis]);
    fprintf(file, "],\"data_offsets\":[%llu,%llu]}", end, end + entry->bytes);
    end += entry->bytes;
  }
  fputc('}', file);
  const int padding = (int)(64 - ftell(file) % 64) % 64;
  fprintf(file, "%*s", padding, "");
  const u64 header_bytes = (u64)ftell(file) - 8;
  for (int i = 0; i < EntryCount; ++i) {
    if (Entries[i].same_as == i) fwrite((const char*)state + Entries[i].offset, 1, Entries[i].bytes, file);
  }
  return fseek(file, 0, SEEK_SET) == 0 && fwrite(&header_bytes, 8, 1, file) == 1 && !ferror(file);
}

/* The bytes go to a new file, which then takes the name, so a failure leaves the old one whole. */
int model_save(const void* state, const char* safetensors_path) {
  char temporary[FILENAME_MAX];
  FILE* file = NULL;
  if (safetensors_path == NULL) return failure(Unopened, -1);
#ifdef S_ISREG
  struct stat old;
  const bool replaces = stat(safetensors_path, &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) return failure(Unopened, -1);
  /* Renaming needs only the folder's permission, but a read-only file is meant to be kept. */
  if (replaces && (old.st_mode & S_IWUSR) == 0) return failure(Unwritten, -1);
#endif
  for (int attempt = 0; file == NULL && attempt < 100; ++attempt) {
    if (snprintf(temporary, sizeof temporary, "%s.%d.tmp", safetensors_path, attempt) >= (int)sizeof temporary) break;
    file = fopen(temporary, "wbx");
  }
  if (file == NULL) return failure(Unopened, -1);
#ifdef S_ISREG
  if (replaces) chmod(temporary, old.st_mode & 0777);
#endif
  const bool is_written = save_to(state, file);
  if (fclose(file) == 0 && is_written && rename(temporary, safetensors_path) == 0) return 0;
  remove(temporary);
  return failure(Unwritten, -1);
}

const char* model_error(int error, const char** tensor) {
  static const char causes[][64] = {"no error",
                                    "the file cannot be opened",
                                    "the file is not valid safetensors",
                                    "the data has the wrong length",
                                    "a tensor is missing",
                                    "the file has a tensor of an unknown name",
                                    "a tensor is there twice",
                                    "a tensor has the wrong type",
                                    "a tensor has the wrong shape",
                                    "reading failed, and the state is partly overwritten",
                                    "the file cannot be written",
                                    "a length is out of range, or differs from one that it meets"};
  if (tensor != NULL) *tensor = error >= 16 && error / 16 <= EntryCount ? Entries[error / 16 - 1].name : NULL;
  return error >= 0 && error % 16 <= BadLength ? causes[error % 16] : "not an error of this export";
}
)c";

inline constexpr std::string_view load_embedded = R"c(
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
)c";

inline constexpr std::string_view main = R"c(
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
)c";

inline constexpr std::string_view padding = R"c(
/* `to_room` and `from_room` are the extents in memory. */
static void Copy_real_elements(char* to, const int64_t* to_room, const char* from, const int64_t* from_room,
                               const int64_t* extents, int rank, size_t element_bytes) {
  size_t to_step = element_bytes;
  size_t from_step = element_bytes;
  bool is_dense = true;
  for (int axis = 1; axis < rank; ++axis) {
    to_step *= (size_t)to_room[axis];
    from_step *= (size_t)from_room[axis];
    is_dense = is_dense && to_room[axis] == from_room[axis];
  }
  if (extents[0] == 0 || to_step == 0 || from_step == 0) return;
  if (is_dense) memcpy(to, from, (size_t)extents[0] * to_step);
  for (size_t i = 0; !is_dense && i < (size_t)extents[0]; ++i) {
    Copy_real_elements(to + i * to_step, to_room + 1, from + i * from_step, from_room + 1, extents + 1, rank - 1,
                       element_bytes);
  }
}
)c";

inline constexpr std::string_view stopwatch = R"c(
struct watch {
  double elapsed, start;
};

static double milliseconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}
)c";

inline constexpr std::string_view web_module = R"c(
/** By the type's name in safetensors. Narrow floats are their bits. */
const arrayTypes = {
  BOOL: Uint8Array,
  U8: Uint8Array,
  I8: Int8Array,
  U16: Uint16Array,
  I16: Int16Array,
  F16: Uint16Array,
  BF16: Uint16Array,
  U32: Uint32Array,
  I32: Int32Array,
  F32: Float32Array,
  U64: BigUint64Array,
  I64: BigInt64Array,
  F64: Float64Array,
};

/**
 * @typedef {InstanceType<arrayTypes[keyof arrayTypes]>} TypedArray
 * @typedef {{data: TypedArray, shape: number[]}} Shaped
 * @typedef {{type: keyof arrayTypes, shape: number[]}} Form
 * @typedef {Form & {bounded: number[]}} Parameter On the axes in `bounded`, the shape has the bound.
 * @typedef {Form & {names: string[], offset: number}} Stored
 */

/** @param {number[]} shape */
const countOf = (shape) => shape.reduce((count, extent) => count * extent, 1);

/** @param {Form} form */
const bytesOf = ({type, shape}) => countOf(shape) * arrayTypes[type].BYTES_PER_ELEMENT;

/** @param {ArrayBuffer | ArrayBufferView} source */
const asBytes = (source) => ArrayBuffer.isView(source) ?
    new Uint8Array(source.buffer, source.byteOffset, source.byteLength) :
    new Uint8Array(source);

/** @param {unknown} value */
const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1);

/**
 * @param {TypedArray | Shaped} given
 * @param {Parameter} parameter
 * @param {number} position
 * @returns {Shaped}
 */
function checkedArgument(given, {type, shape: largest, bounded}, position) {
  const where = `${description.file}: argument ${position}`;
  const {data, shape} = /** @type {Shaped} */ (bounded.length > 0 ? Object(given) : {data: given, shape: largest});
  /** @type {(extent: number, axis: number) => boolean} */
  const fits = (extent, axis) => bounded.includes(axis) ?
      Number.isInteger(extent) && extent >= 0 && extent <= largest[axis] :
      extent === largest[axis];
  if (!Array.isArray(shape)) throw new TypeError(`${where} has a bounded axis, so it must be {data, shape}`);
  if (shape.length !== largest.length || !shape.every(fits)) {
    const wanted = largest.map((extent, axis) => bounded.includes(axis) ? `up to ${extent}` : extent);
    throw new RangeError(`${where} needs the shape (${wanted.join(', ')}), got (${shape.join(', ')})`);
  }
  if (kindOf(data) !== arrayTypes[type].name)
    throw new TypeError(`${where} must be of type ${arrayTypes[type].name}, got ${kindOf(data)}`);
  if (data.length !== countOf(shape))
    throw new RangeError(
        `${where} of shape (${shape.join(', ')}) needs ${countOf(shape)} elements, got ${data.length}`);
  return {data, shape};
}

/**
 * The bytes of each tensor of the state. Throws unless the file has them all, and nothing unknown.
 * @param {Uint8Array} file
 */
function tensorsIn(file) {
  /** @param {string} cause */
  const refusal = (cause) => new Error(`${description.file}: the weights do not fit: ${cause}`);
  const start =
      file.length < 8 ? Infinity : 8 + Number(new DataView(file.buffer, file.byteOffset).getBigUint64(0, true));
  if (start > file.length) throw refusal('they are not safetensors, or are cut off');
  let header;
  try {
    header = JSON.parse(new TextDecoder().decode(file.subarray(8, start)));
  } catch (error) {
    throw refusal(`their header is not JSON (${error})`);
  }
  const entries = new Map(Object.entries(Object(header)));
  const known = new Set(['__metadata__', ...description.unused, ...description.state.flatMap(({names}) => names)]);
  for (const name of entries.keys()) {
    if (!known.has(name)) throw refusal(`"${name}" is unknown`);
  }
  return description.state.map((tensor) => {
    const name = tensor.names.find((each) => entries.has(each));
    if (name === undefined) throw refusal(`"${tensor.names[0]}" is missing`);
    const {dtype, shape, data_offsets: range} = Object(entries.get(name));
    if (dtype !== tensor.type || JSON.stringify(shape) !== JSON.stringify(tensor.shape))
      throw refusal(`"${name}" must be ${tensor.type} [${tensor.shape}], got ${dtype} [${shape}]`);
    const [begin, end] = Array.isArray(range) ? range : [];
    if (!Number.isInteger(begin) || begin < 0 || end !== begin + bytesOf(tensor) || start + end > file.length)
      throw refusal(`"${name}" is cut off, or has wrong offsets`);
    return file.subarray(start + begin, start + end);
  });
}

class Step {
  #exports;
  #memory;
  #state;
  #workspace;
  /** Of each argument and result, and last of the results' lengths. */
  #addresses;

  /** @param {WebAssembly.Instance} instance */
  constructor(instance) {
    const pageBytes = 65536;
    this.#exports = /** @type {{run: Function, prepare: Function, memory: WebAssembly.Memory}} */ (instance.exports);
    const memory = this.#exports.memory;
    // The code allocates nothing, so all beyond its own memory is free.
    let end = memory.buffer.byteLength;
    /** @param {number} bytes */
    const take = (bytes) => {
      const address = end;
      end += Math.ceil(bytes / 64) * 64;
      return address;
    };
    this.#state = take(description.stateBytes);
    this.#workspace = take(description.workspaceBytes);
    this.#addresses = [...description.arguments, ...description.results].map((each) => take(bytesOf(each)));
    this.#addresses.push(take(8 * description.results.flatMap(({bounded}) => bounded).length));
    memory.grow(Math.ceil((end - memory.buffer.byteLength) / pageBytes));
    this.#memory = new Uint8Array(memory.buffer);
    this.#exports.prepare(this.#state);
  }

  /** @param {(TypedArray | Shaped)[]} given */
  run(...given) {
    const count = description.arguments.length;
    if (given.length !== count)
      throw new TypeError(`${description.file}: needs ${count} arguments, got ${given.length}`);
    const values = description.arguments.flatMap((parameter, position) => {
      const {data, shape} = checkedArgument(given[position], parameter, position);
      this.#memory.set(asBytes(data), this.#addresses[position]);
      return [this.#addresses[position], ...parameter.bounded.map((axis) => BigInt(shape[axis]))];
    });
    const lengths = new BigInt64Array(this.#memory.buffer, this.#addresses[this.#addresses.length - 1]);
    let written = 0;
    const places = description.results.flatMap(
        ({bounded}, i) => [this.#addresses[count + i], ...bounded.map(() => lengths.byteOffset + 8 * written++)]);
    if (this.#exports.run(this.#state, this.#workspace, ...values, ...places))
      throw new RangeError(`${description.file}: a length is out of range, or differs from one that it meets`);

    let read = 0;
    const results = description.results.map(({type, shape: largest, bounded}, i) => {
      const shape = largest.map((extent, axis) => bounded.includes(axis) ? Number(lengths[read++]) : extent);
      const data = new arrayTypes[type](this.#memory.buffer, this.#addresses[count + i], countOf(shape)).slice();
      return bounded.length > 0 ? {data, shape} : data;
    });
    return results.length > 1 ? results : results[0];
  }

  /** @param {ArrayBuffer | ArrayBufferView} weights */
  load(weights) {
    this.#requireNames();
    tensorsIn(asBytes(weights))
        .forEach((bytes, i) => this.#memory.set(bytes, this.#state + description.state[i].offset));
    this.#exports.prepare(this.#state);
  }

  save() {
    this.#requireNames();
    let end = 0;
    const entries = description.state.map((tensor) => {
      const begin = end;
      end += bytesOf(tensor);
      return [tensor.names[0], {dtype: tensor.type, shape: tensor.shape, data_offsets: [begin, end]}];
    });
    const header =
        new TextEncoder().encode(JSON.stringify(Object.fromEntries([['__metadata__', {format: 'pt'}], ...entries])));
    let next = Math.ceil((8 + header.length) / 64) * 64;
    const file = new Uint8Array(next + end).fill(' '.charCodeAt(0), 8, next);
    new DataView(file.buffer).setBigUint64(0, BigInt(next - 8), true);
    file.set(header, 8);
    for (const tensor of description.state) {
      const address = this.#state + tensor.offset;
      file.set(this.#memory.subarray(address, address + bytesOf(tensor)), next);
      next += bytesOf(tensor);
    }
    return file;
  }

  #requireNames() {
    if (description.weights === 'embedded')
      throw new Error(`${description.file}: the weights are embedded, so none are loaded or saved`);
  }
}

/** @param {string} suffix */
async function fetched(suffix) {
  const url = new URL(encodeURIComponent(description.file) + suffix, import.meta.url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: ${response.status} ${response.statusText}`);
  return response.arrayBuffer();
}

/** @param {{wasm?: BufferSource, weights?: BufferSource}} sources */
export async function instantiate({wasm, weights} = {}) {
  const [code, state] = await Promise.all(
      [wasm ?? fetched('.wasm'), weights ?? (description.weights === 'file' ? fetched('.safetensors') : undefined)]);
  const {instance} = await WebAssembly.instantiate(code);
  const signature = /** @type {() => bigint} */ (instance.exports.signature);
  if (signature?.() !== description.signature)
    throw new Error(`${description.file}.wasm was not built from the same export as ${description.file}.mjs`);
  const step = new Step(instance);
  if (state !== undefined) step.load(state);
  return step;
}
)c";

}  // namespace tinygrad::detail::c_pieces
TINYGRAD_END_COLD
