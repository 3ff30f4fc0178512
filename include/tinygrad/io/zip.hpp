// Zip archives, as npz files and PyTorch checkpoints use them: stored or deflated entries, with or without zip64.
// The directory at the end lists the entries; a record after it says where the directory is.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/crc32.hpp"
#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/name_index.hpp"
#include "tinygrad/io/zlib.hpp"

namespace tinygrad::detail::io {

struct ZipEntry {
  std::string_view name;
  u64 flags = 0;
  u64 method = 0;
  u64 crc = 0;
  u64 compressed_size = 0;
  u64 size = 0;
  u64 header_offset = 0;
};

/// Refers to `file` and `where`, which must outlive it.
class ZipArchive {
 public:
  ZipArchive(std::string_view file, std::string_view where) : file_(file), where_(where) {
    const Directory directory = find_directory();
    Cursor cursor(cursor_at(directory.offset).take(directory.size), where_, "the zip directory");
    u64 unclaimed = file_.size();
    while (!cursor.rest().empty()) {
      const ZipEntry entry = read_entry(cursor);
      // Entries that share their bytes could expand a small file without bound.
      if (entry.compressed_size > unclaimed) damaged("its entries claim more bytes than the file has");
      unclaimed -= entry.compressed_size;
      has_checksums_ = has_checksums_ || entry.crc != 0;
      names_.add(entry.name, where_);
      entries_.push_back(entry);
    }
    if (entries_.size() != directory.entries) damaged("its directory does not have the declared number of entries");
  }

  const std::vector<ZipEntry>& entries() const { return entries_; }

  /// The position in `entries()`.
  std::optional<u64> find(std::string_view name) const { return names_.find(name); }

  /// A checked copy that does not depend on the file.
  Bytes extract(const ZipEntry& entry) const {
    constexpr u64 encrypted_flag = 1;
    constexpr u64 stored = 0;
    constexpr u64 deflated = 8;
    const std::string where = inside(where_, "entry", entry.name);
    if ((entry.flags & encrypted_flag) != 0) fail(where, "is encrypted");
    if (entry.method != stored && entry.method != deflated) {
      fail(where, "uses compression method ", entry.method, "; only stored and deflated entries can be read");
    }
    const std::string_view data = data_of(entry);
    const bool is_possible =
        entry.method == stored ? entry.size == data.size() : entry.size / max_deflate_ratio <= data.size();
    if (!is_possible) fail(where, "claims ", entry.size, " bytes, which its ", data.size(), " cannot expand to");

    Bytes bytes = entry.method == stored ? copy_of(data, where) : inflated(data, entry.size, where);
    if (has_checksums_ && crc32_of(bytes.view()) != entry.crc) fail(where, "is damaged: its CRC-32 does not match");
    return bytes;
  }

 private:
  struct Directory {
    u64 entries = 0;
    u64 size = 0;
    u64 offset = 0;
  };

  [[noreturn]] void damaged(std::string_view cause) const { fail(where_, "the zip archive is damaged: ", cause); }

  Cursor cursor_at(u64 offset) const {
    if (offset > file_.size()) damaged("it points beyond its end");
    return {file_.substr(offset), where_, "a zip record"};
  }

  /// Only a comment may follow the end record, and the comment may contain anything, even the record's signature.
  u64 find_end_record() const {
    constexpr u64 record_size = 22;
    constexpr u64 longest_comment = 0xffff;
    for (u64 after = 0; after <= longest_comment && record_size + after <= file_.size(); ++after) {
      const u64 offset = file_.size() - after - record_size;
      if (!file_.substr(offset).starts_with("PK\5\6")) continue;
      const u64 comment_size = cursor_at(offset + record_size - 2).number(2);
      if (comment_size <= after) return offset;
    }
    fail(where_, "is cut off: the zip directory is missing from its end");
  }

  Directory find_directory() const {
    constexpr u64 locator_size = 20;
    const u64 end_offset = find_end_record();
    const bool is_zip64 = end_offset >= locator_size && file_.substr(end_offset - locator_size).starts_with("PK\6\7");
    if (!is_zip64) {
      Cursor end = cursor_at(end_offset);
      end.skip(10);  // signature, disk numbers, entries on this disk
      return {.entries = end.number(2), .size = end.number(4), .offset = end.number(4)};
    }
    Cursor locator = cursor_at(end_offset - locator_size);
    locator.skip(8);  // signature, disk number
    Cursor end = cursor_at(locator.number(8));
    if (end.take(4) != "PK\6\6") damaged("its zip64 end record is missing");
    end.skip(28);  // record size, versions, disk numbers, entries on this disk
    return {.entries = end.number(8), .size = end.number(8), .offset = end.number(8)};
  }

  ZipEntry read_entry(Cursor& cursor) const {
    ZipEntry entry;
    if (cursor.take(4) != "PK\1\2") damaged("a record of its directory has no signature");
    cursor.skip(4);  // versions
    entry.flags = cursor.number(2);
    entry.method = cursor.number(2);
    cursor.skip(4);  // time and date
    entry.crc = cursor.number(4);
    entry.compressed_size = cursor.number(4);
    entry.size = cursor.number(4);
    const u64 name_size = cursor.number(2);
    const u64 extra_size = cursor.number(2);
    const u64 comment_size = cursor.number(2);
    cursor.skip(8);  // disk number, attributes
    entry.header_offset = cursor.number(4);
    entry.name = cursor.take(name_size);
    read_zip64_fields(cursor.take(extra_size), entry);
    cursor.skip(comment_size);
    return entry;
  }

  /// A 32-bit field with all bits set has its true value among the extra fields.
  void read_zip64_fields(std::string_view extra, ZipEntry& entry) const {
    constexpr u64 zip64_tag = 1;
    Cursor fields(extra, where_, "a zip entry's extra field");
    while (fields.rest().size() >= 4) {
      const u64 tag = fields.number(2);
      Cursor field(fields.take(fields.number(2)), where_, "a zip64 field");
      if (tag != zip64_tag) continue;
      for (u64* value : {&entry.size, &entry.compressed_size, &entry.header_offset}) {
        if (*value == 0xffffffff) *value = field.number(8);
      }
      return;
    }
  }

  std::string_view data_of(const ZipEntry& entry) const {
    Cursor header = cursor_at(entry.header_offset);
    if (header.take(4) != "PK\3\4") damaged("an entry's header has no signature");
    header.skip(22);  // what the directory says too, and says reliably
    const u64 name_size = header.number(2);
    const u64 extra_size = header.number(2);
    // No checksum covers a name.
    if (header.take(name_size) != entry.name) damaged("its directory and its entries disagree on a name");
    header.skip(extra_size);
    return header.take(entry.compressed_size);
  }

  std::string_view file_;
  std::string_view where_;
  std::vector<ZipEntry> entries_;
  NameIndex names_;
  bool has_checksums_ = false;  // after `torch.serialization.set_crc32_options(False)`, every one is 0
};

}  // namespace tinygrad::detail::io
