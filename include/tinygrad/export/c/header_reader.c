// Reads the JSON header of a safetensors file, without allocating.
#include "specimen.h"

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
