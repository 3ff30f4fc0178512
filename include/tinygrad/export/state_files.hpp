// The C that loads and saves an export's state as safetensors, without allocating.
#pragma once

#include <algorithm>
#include <string>

#include "tinygrad/compiler/render/c_expression.hpp"
#include "tinygrad/export/state_layout.hpp"
#include "tinygrad/io/dtype_names.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Reads a file's JSON header. In the source it comes after the table `Entries` and the constants that size it.
inline constexpr std::string_view c_header_reader = R"c(
enum Failure { Unopened = 1, Malformed, WrongLength, Missing, Unknown, Repeated, WrongType, WrongShape, Unread, Unwritten };

/* An error holds its kind and the entry at fault, which is -1 for none. */
static int failure(enum Failure kind, int entry) { return (int)kind + 16 * (entry + 1); }

struct Reader { FILE* file; u64 left; int next; };
struct Text { size_t length; char bytes[LongestText]; }; /* One that is longer keeps only its length. */
struct Range { u64 begin, end; bool is_there; };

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
    const char* digit = memchr(digits, advance(in), 32);
    if (digit == NULL) return false;
    *code = *code * 16 + (u32)(digit - digits) % 16;
  }
  return true;
}

static bool read_escape(struct Reader* in, struct Text* text) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const int letter = advance(in);
  const char* known = memchr(letters, letter, 8);
  u32 code = 0, low = 0;
  if (known != NULL) {
    code = (u32)meanings[known - letters];
  } else if (letter != 'u' || !read_hex(in, &code)) {
    return false;
  } else if (code >> 10 == 0xd800 >> 10) {
    if (advance(in) != '\\' || advance(in) != 'u' || !read_hex(in, &low) || low >> 10 != 0xdc00 >> 10) return false;
    code = 0x10000 + (code % 1024 << 10) + low % 1024;
  }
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
  u64 shape[MostAxes], offsets[2] = {0, 0};
  int rank = -1, ends = -1, type_fits = -1;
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
  if (!take(in, '}') || rank < 0 || ends < 0 || type_fits < 0 || offsets[0] > offsets[1]) return failure(Malformed, position);
  *range = (struct Range){offsets[0], offsets[1], true};
  if (entry->same_as < 0) return 0;
  if (!type_fits) return failure(WrongType, position);
  if (rank != entry->rank || memcmp(shape, entry->shape, (size_t)rank * sizeof(u64)) != 0) return failure(WrongShape, position);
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

/// $0 is the export's name, $1 what to do after loading.
inline constexpr std::string_view c_load_and_save = R"c(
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
        fread(AT(char, state, entry->offset), 1, entry->bytes, file) != entry->bytes) error = failure(Unread, i);
  }
  return error;
}

int $0_load(void* state, const char* safetensors_path) {
  FILE* file = safetensors_path != NULL ? fopen(safetensors_path, "rb") : NULL;
  if (file == NULL) return failure(Unopened, -1);
  const int error = load_from(state, file);
  fclose(file);
$1  return error;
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
    for (int axis = 0; axis < entry->rank; ++axis) fprintf(file, axis > 0 ? ",%llu" : "%llu", (unsigned long long)entry->shape[axis]);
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
int $0_save(const void* state, const char* safetensors_path) {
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

const char* $0_error(int error, const char** tensor) {
  static const char causes[][64] = {
    "no error", "the file cannot be opened", "the file is not valid safetensors", "the data has the wrong length",
    "a tensor is missing", "the file has a tensor of an unknown name", "a tensor is there twice",
    "a tensor has the wrong type", "a tensor has the wrong shape", "reading failed, and the state is partly overwritten",
    "the file cannot be written"};
  if (tensor != NULL) *tensor = error >= 16 && error / 16 <= EntryCount ? Entries[error / 16 - 1].name : NULL;
  return error >= 0 && error % 16 <= Unwritten ? causes[error % 16] : "not an error of this export";
}
)c";

/// $0 is the export's name, $1 the statements that fill the state.
inline constexpr std::string_view c_load_without_files = R"c(
int $0_load(void* state, const char* safetensors_path) {
  if (safetensors_path != NULL) return 1;
$1  return 0;
}

int $0_save(const void* state, const char* safetensors_path) { return 1; }

const char* $0_error(int error, const char** tensor) {
  if (tensor != NULL) *tensor = NULL;
  return error == 0 ? "no error" : "the weights are embedded, so no file is read or written";
}
)c";

/// Every name that a file may hold. It has no pointers, so that it lies in read-only memory however it is linked.
inline std::string c_entry_table(const ExportLayout& layout, const Vector<std::string>& unused) {
  Vector<std::string> rows;
  std::size_t longest = std::string_view("data_offsets").size();
  int most_axes = 1;
  const auto add_row = [&](const std::string& name, const std::string& rest) {
    rows.push_back(text_of("  {", c_string_literal(name), ", ", name.size(), ", ", rest, "},\n"));
    longest = std::max(longest, name.size());
  };
  for (const ExportedBuffer& buffer : layout.buffers) {
    if (buffer.tensor == nullptr || buffer.home != ExportedBuffer::Home::state) continue;
    const Ints& shape = buffer.tensor->value->shape;
    Vector<std::string> extents;
    for (const i64 extent : shape.empty() ? Ints{0} : shape) extents.push_back(text_of(extent));
    const std::string rest =
        text_of(rows.size(), ", \"", io::name_in(&io::DTypeNames::safetensors, buffer.dtype), "\", ", shape.size(),
                ", {", comma_separated(extents), "}, ", buffer.offset, ", ", buffer.bytes);
    for (const std::string& key : buffer.tensor->keys) add_row(key, rest);
    most_axes = std::max(most_axes, shape.size());
  }
  const std::string passed_over = "-1, \"\", 0, {0}, 0, 0";
  for (const std::string& name : unused) add_row(name, passed_over);

  std::string text = text_of("\nenum { EntryCount = ", rows.size(), ", LongestText = ", longest + 1,
                             ", MostAxes = ", most_axes, " };\n");
  text += R"c(
/* `same_as` is the first entry for the same tensor, or -1 for one that the step does not use. */
static const struct Entry {
  char name[LongestText]; size_t length; int same_as; char type[5]; int rank; u64 shape[MostAxes]; size_t offset, bytes;
} Entries[] = {
)c";
  add_row("", passed_over);  // C has no empty arrays.
  for (const std::string& row : rows) text += row;
  return text + "};\n";
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
