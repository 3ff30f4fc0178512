// Which objects of a checkpoint lead to tensors. Settings may be circular, deep or huge, so these searches take any
// graph, without recursion and in time proportional to its size.
#pragma once

#include <cstdint>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/torch_values.hpp"

namespace tinygrad::detail::io::checkpoint {

class Reach {
 public:
  explicit Reach(const Pickle& objects) : objects_(objects), marks_(objects.objects.size()) { find_holders(); }

  /// Whether it is a tensor, or refers to one however indirectly.
  bool leads_to_tensor(Id id) const { return (marks_[id] & holds) != 0; }

  /// Notes a storage that is read, or a container whose members are all accounted for one by one.
  void set_accounted_for(Id id) { marks_[id] |= accounted_for; }
  bool is_accounted_for(Id id) const { return (marks_[id] & accounted_for) != 0; }

  /// Whether `start` leads to stored elements that nothing accounts for yet. From now on it does.
  bool claim(Id start) {
    bool has_elements = false;
    Vector<Id> waiting{start};
    while (!waiting.empty()) {
      const Id id = waiting.back();
      waiting.pop_back();
      if ((marks_[id] & claimed) != 0) continue;
      marks_[id] |= claimed;
      if (!is_accounted_for(id) && is_stored_outside(objects_, objects_[id])) has_elements = true;
      for (const Id item : objects_[id].items) {
        if (marks_[item] == holds) waiting.push_back(item);
      }
    }
    return has_elements;
  }

 private:
  static constexpr std::uint8_t holds = 1;
  static constexpr std::uint8_t accounted_for = 2;
  static constexpr std::uint8_t claimed = 4;

  /// One reference to an object, in a list of all the references to it.
  struct Reference {
    Id holder;
    int next;  ///< 0 after the last
  };

  /// Spreads outwards from the tensors, against the direction of the references.
  void find_holders() {
    Vector<int> first_reference(marks_.size());
    Vector<Reference> references(1);
    Vector<Id> waiting;
    for (Id id = 0; id < marks_.size(); ++id) {
      if (is_tensor(objects_, objects_[id])) {
        marks_[id] = holds;
        waiting.push_back(id);
      }
      for (const Id item : objects_[id].items) {
        if (objects_[item].items.empty()) continue;
        references.push_back({id, first_reference[item]});
        first_reference[item] = references.size() - 1;
      }
    }
    while (!waiting.empty()) {
      const Id id = waiting.back();
      waiting.pop_back();
      for (int next = first_reference[id]; next != 0; next = references[next].next) {
        const Id holder = references[next].holder;
        if (marks_[holder] == 0) waiting.push_back(holder);
        marks_[holder] = holds;
      }
    }
  }

  const Pickle& objects_;
  Vector<std::uint8_t> marks_;
};

}  // namespace tinygrad::detail::io::checkpoint
