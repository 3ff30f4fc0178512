// Loads and saves the state as safetensors.
#include "header_reader.c"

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
