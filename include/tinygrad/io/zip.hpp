// Zip archives, as npz files and PyTorch checkpoints use them: stored or deflated entries, with or without zip64.
// The directory at the end lists the entries; a record after it says where the directory is.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/crc32.hpp"
#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/name_index.hpp"
#include "tinygrad/io/source.hpp"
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

/// Refers to `where`, which must outlive it.
class ZipArchive {
 public:
  ZipArchive(Source file, std::string_view where) : file_(std::move(file)), where_(where) {
    const Directory directory = find_directory();
    if (directory.entries > max_arrays)
      fail(where_, "claims ", directory.entries, " entries; the limit is ", max_arrays);
    directory_ = record_at(directory.offset, directory.size);
    Cursor cursor = cursor_over(directory_, "the zip directory");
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
    if (static_cast<u64>(entries_.size()) != directory.entries) {
      damaged("its directory does not have the declared number of entries");
    }
  }

  const Vector<ZipEntry>& entries() const { return entries_; }

  /// The position in `entries()`.
  Optional<int> find(std::string_view name) const { return names_.find(name); }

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
    const u64 packed = entry.compressed_size;
    const bool is_possible = entry.method == stored ? entry.size == packed : entry.size / max_deflate_ratio <= packed;
    if (!is_possible) fail(where, "claims ", entry.size, " bytes, which its ", packed, " cannot expand to");

    const u64 offset = data_offset(entry);
    file_.require_range(offset, packed, where, "its data");
    Bytes bytes = entry.method == stored ? file_.read_aligned(offset, packed)
                                         : inflated(file_.read(offset, packed).view(), entry.size, where);
    if (has_checksums_ && crc32_of(bytes.view()) != entry.crc) fail(where, "is damaged: its CRC-32 does not match");
    return bytes;
  }

 private:
  static constexpr u64 end_record_size = 22;

  struct Directory {
    u64 entries = 0;
    u64 size = 0;
    u64 offset = 0;
  };

  [[noreturn]] void damaged(std::string_view cause) const { fail(where_, "the zip archive is damaged: ", cause); }

  Bytes record_at(u64 offset, u64 size) const {
    if (offset > file_.size()) damaged("it points beyond its end");
    return file_.read_claimed(offset, size, where_, "a zip record");
  }

  Cursor cursor_over(const Bytes& record, std::string_view what = "a zip record") const {
    return {record.view(), where_, what};
  }

  /// Only a comment may follow the end record, and the comment may contain anything, even the record's signature.
  u64 find_end_record() const {
    constexpr u64 longest_comment = 0xffff;
    const u64 tail_size = std::min(file_.size(), end_record_size + longest_comment);
    const Bytes tail = file_.read(file_.size() - tail_size, tail_size);
    for (u64 after = 0; end_record_size + after <= tail_size; ++after) {
      const std::string_view record = tail.view().substr(tail_size - after - end_record_size);
      if (!record.starts_with("PK\5\6")) continue;
      const u64 comment_size = Cursor(record.substr(end_record_size - 2), where_, "a zip record").number(2);
      if (comment_size <= after) return file_.size() - record.size();
    }
    fail(where_, "is cut off: the zip directory is missing from its end");
  }

  Directory find_directory() const {
    constexpr u64 locator_size = 20;
    const u64 end_offset = find_end_record();
    constexpr u64 zip64_end_record_size = 56;
    const Bytes before = end_offset >= locator_size ? record_at(end_offset - locator_size, locator_size) : Bytes();
    const bool is_zip64 = before.view().starts_with("PK\6\7");
    if (!is_zip64) {
      const Bytes record = record_at(end_offset, end_record_size);
      Cursor end = cursor_over(record);
      end.skip(10);  // signature, disk numbers, entries on this disk
      return {.entries = end.number(2), .size = end.number(4), .offset = end.number(4)};
    }
    Cursor locator = cursor_over(before);
    locator.skip(8);  // signature, disk number
    const Bytes record = record_at(locator.number(8), zip64_end_record_size);
    Cursor end = cursor_over(record);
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

  u64 data_offset(const ZipEntry& entry) const {
    constexpr u64 fixed_size = 30;
    const Bytes record = record_at(entry.header_offset, fixed_size + entry.name.size());
    Cursor header = cursor_over(record);
    if (header.take(4) != "PK\3\4") damaged("an entry's header has no signature");
    header.skip(22);  // what the directory says too, and says reliably
    const u64 name_size = header.number(2);
    const u64 extra_size = header.number(2);
    // No checksum covers a name.
    if (name_size != entry.name.size() || header.rest() != entry.name)
      damaged("its directory and its entries disagree on a name");
    return entry.header_offset + record.size + extra_size;
  }

  Source file_;
  std::string_view where_;
  Bytes directory_;  // which the entries' names point into
  Vector<ZipEntry> entries_;
  NameIndex names_;
  bool has_checksums_ = false;  // after `torch.serialization.set_crc32_options(False)`, every one is 0
};

}  // namespace tinygrad::detail::io
