// A hash map that lists its entries in the order in which they came, so no result depends on an address.
// Entries never move, and are not erased one by one.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tinygrad/base/containers/stable_vector.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/hash.hpp"

namespace tinygrad::detail {

/// Finds the positions of things by their hashes, with open addressing. The things themselves are kept elsewhere.
class HashIndex {
 public:
  /// One search. Different things can share a hash, so the caller compares each candidate.
  struct Search {
    u64 hash;
    std::uint32_t probes = 0;
  };

  /// The next position that was added with such a hash, or -1.
  int next_candidate(Search& search) const {
    const std::uint32_t tag = tag_of(search.hash);
    while (!slots_.empty()) {
      const Slot& slot = slots_[slot_number(tag, search.probes++)];
      if (slot.position < 0 || slot.tag == tag) return slot.position;
    }
    return -1;
  }

  /// After this, `add` throws nothing until there are `count` positions.
  void reserve(int count) {
    if (2 * i64{count} > slots_.size()) rebuild(count);
  }

  void add(u64 hash, int position) { place({tag_of(hash), position}); }

 private:
  struct Slot {
    std::uint32_t tag = 0;
    int position = -1;
  };

  static std::uint32_t tag_of(u64 hash) { return static_cast<std::uint32_t>(hash * golden_ratio >> 32); }

  /// The steps grow by one, which reaches every slot. With equal steps, names from a file that merely start near each
  /// other would form one long run, and take quadratic time.
  [[nodiscard]] i64 slot_number(std::uint32_t tag, i64 probes) const {
    return (tag + probes * (probes + 1) / 2) & (slots_.size() - 1);
  }

  void place(Slot added) {
    std::uint32_t probes = 0;
    while (slots_[slot_number(added.tag, probes)].position >= 0) ++probes;
    slots_[slot_number(added.tag, probes)] = added;
  }

  TINYGRAD_OUTLINE void rebuild(int count) {
    if (count > 1 << 28) throw std::bad_alloc();
    int size = 32;
    while (size < 3 * count) size *= 2;
    Vector<Slot> old(size);
    std::swap(old, slots_);
    for (const Slot slot : old) {
      if (slot.position >= 0) place(slot);
    }
  }

  Vector<Slot> slots_;  ///< A power of two of them, at most half in use.
};

TINYGRAD_BEGIN_COLD
/// A key is anything that `hash_of` takes.
template <class Key, class Mapped>
class HashMap {
 public:
  struct Entry {
    Key key;
    Mapped value = {};
  };

  struct Insertion {
    Mapped& value;
    bool is_new;
  };

  TINYGRAD_INLINE HashMap() = default;
  HashMap(const HashMap& other) = default;
  HashMap(HashMap&& other) noexcept = default;
  /// By value, so that a copy that throws cannot leave the new entries with the old index.
  HashMap& operator=(HashMap other) noexcept {
    entries_ = std::move(other.entries_);
    index_ = std::move(other.index_);
    return *this;
  }
  ~HashMap() = default;

  [[nodiscard]] TINYGRAD_INLINE int size() const { return entries_.size(); }
  [[nodiscard]] TINYGRAD_INLINE bool empty() const { return entries_.empty(); }
  [[nodiscard]] TINYGRAD_INLINE auto begin() const { return entries_.begin(); }
  [[nodiscard]] TINYGRAD_INLINE auto end() const { return entries_.end(); }

  /// Null if there is no such key.
  [[nodiscard]] const Mapped* find(const Key& key) const {
    HashIndex::Search search{hash_of(key)};
    for (int position = index_.next_candidate(search); position >= 0; position = index_.next_candidate(search)) {
      if (entries_[position].key == key) return &entries_[position].value;
    }
    return nullptr;
  }
  [[nodiscard]] TINYGRAD_INLINE Mapped* find(const Key& key) {
    return const_cast<Mapped*>(static_cast<const HashMap*>(this)->find(key));
  }
  [[nodiscard]] TINYGRAD_INLINE bool contains(const Key& key) const { return find(key) != nullptr; }
  /// For where a missing key would be a fault in the library.
  [[nodiscard]] const Mapped& at(const Key& key) const {
    const Mapped* const known = find(key);
    ensure(known != nullptr, "a key that is needed is there");
    return *known;
  }

  /// The value for `key`, which is `Mapped{}` if the key is new.
  Insertion insert(const Key& key) {
    if (Mapped* const known = find(key)) return {*known, false};
    index_.reserve(size() + 1);
    Entry& added = entries_.emplace_back(key);
    index_.add(hash_of(key), size() - 1);
    return {added.value, true};
  }
  TINYGRAD_INLINE Mapped& operator[](const Key& key) { return insert(key).value; }

 private:
  StableVector<Entry> entries_;
  HashIndex index_;
};

template <class Key>
class HashSet {
 public:
  /// Whether `key` is new.
  TINYGRAD_INLINE bool insert(const Key& key) { return keys_.insert(key).is_new; }
  [[nodiscard]] TINYGRAD_INLINE bool contains(const Key& key) const { return keys_.contains(key); }
  [[nodiscard]] TINYGRAD_INLINE int size() const { return keys_.size(); }

 private:
  HashMap<Key, bool> keys_;
};
TINYGRAD_END_COLD

}  // namespace tinygrad::detail
