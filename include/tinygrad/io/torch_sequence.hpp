// The checkpoints from before PyTorch 1.6: five pickles in a row (a magic number, a version, facts about the machine,
// the saved object, and the keys of its storages), and then the storages in the order of those keys.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/format.hpp"
#include "tinygrad/io/pickle.hpp"
#include "tinygrad/io/torch_storages.hpp"

namespace tinygrad::detail::io::checkpoint {

/// The tuple ("storage", class, key, device, length, part) that first mentions each key.
class StorageMentions {
 public:
  StorageMentions(const Pickle& objects, std::string_view where) {
    for (const Object& object : objects.objects) {
      if (!is_stored_outside(objects, object)) continue;
      const Object& mention = objects.item(object, 0);
      const std::string_view key = objects.item(mention, 2).text;
      if (key.size() > max_storage_key_bytes || keys_.find(key)) continue;
      keys_.add(key, where);
      mentions_.push_back(&mention);
    }
  }

  const Object& of(std::string_view key, std::string_view where) const {
    const Optional<int> position = keys_.find(key);
    if (!position) fail(where, "is damaged: it has the storage ", in_quotes(key), ", which nothing refers to");
    return *mentions_[*position];
  }

 private:
  NameIndex keys_;
  Vector<const Object*> mentions_;
};

inline Description describe_sequence(const Source& file, std::string_view where) {
  constexpr i64 only_version = 1001;
  u64 offset = 0;
  pickle::parse_next(file, offset, where);  // the magic number, by which the format was recognised
  const Pickle version = pickle::parse_next(file, offset, where);
  if (version[version.root].number != only_version) {
    fail(where, "is a PyTorch checkpoint of the unknown version ", version[version.root].number);
  }
  pickle::parse_next(file, offset, where);  // Whatever this says, storages are little-endian.
  const Pickle objects = pickle::parse_next(file, offset, where);
  const Pickle keys = pickle::parse_next(file, offset, where);
  if (keys[keys.root].kind != Kind::list) fail(where, "is damaged: the list of its storages is missing");
  Findings findings = find_tensors(objects, where);

  const StorageMentions mentions(objects, where);
  StoragesInSequence storages(file);
  for (const Id id : keys[keys.root].items) {
    const std::string_view key = keys[id].text;
    const Object& mention = mentions.of(key, where);
    const std::string_view storage_class = objects.item(mention, 1).text;
    // With no checksum, this is what notices bytes that were lost or added.
    const u64 expected = storage_bytes(storage_class, objects.item(mention, 4).number, where);
    if (storages.add(key, storage_class, offset, where) != expected) {
      fail(where, "is damaged: the storage ", in_quotes(key), " does not have the declared ", expected, " bytes");
    }
  }
  if (format_of(file.read_at_most(offset, 64).view()) == torch_sequence_format) {
    findings.omissions.push_back({"<next checkpoint>", "follows in the same file; save each to a file of its own"});
  }
  return {std::move(findings), std::move(storages)};
}

}  // namespace tinygrad::detail::io::checkpoint
