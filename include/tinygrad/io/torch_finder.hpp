// Walks a checkpoint's containers, and names each tensor by the keys and positions that lead to it. Every other tensor
// in the pickle ends up behind an omission.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/name_index.hpp"
#include "tinygrad/io/torch_reach.hpp"
#include "tinygrad/io/torch_tensor.hpp"

namespace tinygrad::detail::io::checkpoint {

struct NamedTensor {
  std::string name;
  TensorRecord record;
};

/// None of it refers to the pickle.
struct Findings {
  Vector<NamedTensor> tensors;
  Vector<Omission> omissions;
};

class TensorFinder {
 public:
  TensorFinder(const Pickle& objects, const KeyedTensors& keyed, std::string_view where)
      : objects_(objects),
        keyed_(keyed),
        where_(where),
        reach_(objects),
        has_tensors_(reach_.leads_to_tensor(objects.root)),
        visits_left_(objects.size + max_repeated_values) {}

  Findings find() && {
    visit(objects_.root, 0);

    // Only now is it known which tensors were named somewhere, and so are not lost with what else refers to them.
    Findings findings;
    for (Skipped& skipped : skipped_) {
      skipped.omission.is_data = reach_.claim(skipped.id);
      findings.omissions.push_back(std::move(skipped.omission));
    }
    for (int i = 0; i < tensors_.size(); ++i) {
      NamedTensor& tensor = tensors_[i];
      const bool has_more = reach_.claim(tensor_ids_[i]);
      if (tensor.record.unreadable.empty()) {
        if (has_more) findings.omissions.push_back(attributes_of(tensor.name));
        findings.tensors.push_back(std::move(tensor));
      } else {
        findings.omissions.push_back({std::move(tensor.name), std::move(tensor.record.unreadable)});
      }
    }
    for (Skipped& container : classed_containers_) {
      if (reach_.claim(container.id)) findings.omissions.push_back(std::move(container.omission));
    }
    if (has_strays()) {
      findings.omissions.push_back({"<unnamed>", "stands for tensors that are in no container; save them in a dict"});
    }
    for (Omission& setting : settings_) findings.omissions.push_back(std::move(setting));
    return findings;
  }

 private:
  /// How a member is reached from its container.
  struct Step {
    const Object* key;  ///< null in a sequence
    int position;
  };

  struct Skipped {
    Id id;
    Omission omission;
  };

  void visit(Id id, u64 depth) {
    const Object& object = objects_[id];
    if (visits_left_-- == 0) {
      fail(where_, "shared references repeat more values than the limit of ", max_repeated_values);
    }
    if (has_tensors_ && !reach_.leads_to_tensor(id)) return note_setting(object, depth);
    if (is_tensor(objects_, object)) return add_tensor(id, depth);

    const Members members = members_of(objects_, object);
    if (members.style != Members::Style::none) {
      const bool is_new = !reach_.is_accounted_for(id);
      reach_.set_accounted_for(id);
      if (has_tensors_ && is_new && object.kind == Kind::call) {
        classed_containers_.push_back({id, attributes_of(name_at(depth))});
      }
      return visit_members(members, depth);
    }
    if (!has_tensors_) return require_plain(object, depth);
    skip(id, depth,
         text_of("is ", description_of(objects_, object),
                 " that holds tensors; load it in Python, and save its state_dict() or its tensors in a dict"));
  }

  void visit_members(const Members& members, u64 depth) {
    const Vector<Id>& items = members.holder->items;
    if (!items.empty() && depth == max_nesting) {
      fail(where_, "containers are circular, or their nesting exceeds the limit of ", max_nesting);
    }
    const int count = members.style == Members::Style::keyed ? items.size() / 2 : items.size();
    for (int position = 0; position < count; ++position) {
      const Object& item = objects_[items[position]];
      if (members.style == Members::Style::keyed) {
        visit_entry(items[2 * position], items[2 * position + 1], position, depth);
      } else if (members.style == Members::Style::pairs && is_pair(item)) {
        visit_entry(item.items[0], item.items[1], position, depth);
      } else {
        path_[depth] = {nullptr, position};
        visit(items[position], depth + 1);
      }
    }
  }

  void visit_entry(Id key, Id value, int position, u64 depth) {
    path_[depth] = {&objects_[key], position};
    if (reach_.leads_to_tensor(key)) skip(key, depth + 1, "has a tensor in its key");
    if (gives_name(objects_[key]) || !reach_.leads_to_tensor(value)) return visit(value, depth + 1);
    skip(value, depth + 1,
         text_of("has no name: its key is ", description_of(objects_, objects_[key]), ", not a string or an integer"));
  }

  void add_tensor(Id id, u64 depth) {
    count_entry();
    const std::string name = name_at(depth);
    const std::string place = inside(where_, "tensor", name);
    TensorDecoder decoder(objects_, keyed_, place);
    TensorRecord record = decoder.decode(id);
    reach_.set_accounted_for(decoder.storage_used());

    if (const Optional<int> earlier = names_.find(name)) {
      if (tensor_ids_[*earlier] == id) return;
      tensors_[*earlier].record.unreadable = "is the name of several tensors, once the keys are joined with dots";
      return;
    }
    names_.add(name, where_);
    tensors_.push_back({name, std::move(record)});
    tensor_ids_.push_back(id);
  }

  void skip(Id id, u64 depth, std::string reason) {
    count_entry();
    skipped_.push_back({id, {name_at(depth), std::move(reason)}});
  }

  /// These notes only improve an error message, so there being too many or too long ones is no reason to refuse.
  void note_setting(const Object& object, u64 depth) {
    if (path_[depth - 1].key == nullptr || notes_left_ == 0) return;
    --notes_left_;
    if (const Optional<std::string> name = name_within(depth, max_noted_name_bytes)) {
      settings_.push_back({*name, text_of("is ", description_of(objects_, object), ", not a tensor"), false});
    }
  }

  /// A state may have no tensors, as that of a new optimizer does. But a file of other objects is not a state.
  void require_plain(const Object& object, u64 depth) {
    if (object.kind != Kind::call) return;
    for (const std::string_view plain : {"torch.Size", "torch.device", "collections.OrderedDict"}) {
      if (maker_of(objects_, object) == plain) return;
    }
    fail_as_unreadable(where_, {name_at(depth), text_of("is ", description_of(objects_, object),
                                                        "; load it in Python, and save a state_dict() of tensors")});
  }

  /// A pickle can hand a value to a function and drop the result, so that nothing refers to it.
  bool has_strays() {
    for (Id id = 0; id < objects_.objects.size(); ++id) {
      if (is_stored_outside(objects_, objects_[id]) && reach_.claim(id)) return true;
    }
    return false;
  }

  void count_entry() {
    if (entries_++ == max_arrays) fail(where_, "has more names than the limit of ", max_arrays);
  }

  static Omission attributes_of(const std::string& name) {
    return {name.empty() ? "<attributes>" : name + ".<attributes>",
            "is where tensors are kept as attributes; save them in a dict"};
  }

  /// Lightning has kept the state of each callback under its class.
  static bool gives_name(const Object& key) {
    return key.kind == Kind::string || key.kind == Kind::integer || key.kind == Kind::global;
  }

  static std::string label_of(const Step& step) {
    if (step.key == nullptr) return text_of(step.position);
    if (!gives_name(*step.key)) return text_of("<entry ", step.position, '>');
    return step.key->kind == Kind::integer ? text_of(step.key->number) : std::string(step.key->text);
  }

  Optional<std::string> name_within(u64 depth, u64 most_bytes) const {
    std::string name;
    for (u64 level = 0; level < depth; ++level) {
      if (path_[level].key != nullptr && path_[level].key->text.size() > most_bytes) return std::nullopt;
      if (level > 0) name += '.';
      name += label_of(path_[level]);
      if (name.size() > most_bytes) return std::nullopt;
    }
    return name;
  }

  std::string name_at(u64 depth) {
    Optional<std::string> name = name_within(depth, name_bytes_left_);
    if (!name) fail(where_, "the names take more bytes than the limit of ", max_header_bytes);
    name_bytes_left_ -= name->size();
    return std::move(*name);
  }

  const Pickle& objects_;
  const KeyedTensors& keyed_;
  std::string_view where_;
  Reach reach_;
  bool has_tensors_;
  u64 visits_left_;
  u64 name_bytes_left_ = max_header_bytes;
  u64 entries_ = 0;
  u64 notes_left_ = max_noted_settings;
  Step path_[max_nesting] = {};

  NameIndex names_;  // of `tensors_`
  Vector<NamedTensor> tensors_;
  Vector<Id> tensor_ids_;
  Vector<Skipped> skipped_;             // what leads to tensors but cannot be looked into
  Vector<Skipped> classed_containers_;  // which may have attributes besides their members
  Vector<Omission> settings_;
};

inline Findings find_tensors(const Pickle& objects, std::string_view where, const KeyedTensors& keyed = {}) {
  return TensorFinder(objects, keyed, where).find();
}

}  // namespace tinygrad::detail::io::checkpoint
