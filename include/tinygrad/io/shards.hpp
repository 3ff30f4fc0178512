// Models that are split over several files. An index in JSON says under "weight_map" which file has each tensor.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/array.hpp"
#include "tinygrad/io/json.hpp"
#include "tinygrad/io/name_index.hpp"
#include "tinygrad/io/source.hpp"

namespace tinygrad::detail::io {

class ShardIndex {
 public:
  /// Reads the file with a name that `shards()` lists.
  using ShardReader = FunctionRef<Contents(const std::string& shard)>;

  /// `wanted` is how errors call the file that was expected, should this JSON be no index.
  ShardIndex(const Source& file, std::string_view wanted, std::string_view where) : where_(where) {
    if (file.size() > max_header_bytes) {
      fail(where, "is JSON text of ", file.size(), " bytes; the limit for an index is ", max_header_bytes);
    }
    const Bytes text = file.read(0, file.size());
    Scanner scanner(text.view(), where, "JSON");
    scanner.accept("\xef\xbb\xbf");  // a byte order mark
    bool has_map = false;
    for (bool more = json::open(scanner, "{", "}"); more; more = json::next(scanner, "}")) {
      if (json::read_key(scanner) == "weight_map") {
        read_map(scanner);
        has_map = true;
      } else {
        json::skip_value(scanner, 2);
      }
    }
    scanner.expect_end();
    if (!has_map) {
      fail(where, R"(is JSON text with no "weight_map" (perhaps a model's settings or a web server's error), not )",
           wanted, " or an index of shards");
    }
  }

  /// Plain file names, each once.
  const Vector<std::string>& shards() const { return shards_; }

  /// The tensors of all shards, even those that the index does not list. Where several have a name, the index decides.
  Contents read(ShardReader read_shard) const {
    Contents all;
    NameIndex unlisted;
    Vector<bool> is_found(tensors_.size());
    for (int shard = 0; shard < shards_.size(); ++shard) {
      Contents part = read_shard(shards_[shard]);
      for (Array& array : part.arrays) {
        const Optional<int> listed = names_.find(array.name);
        if (listed && tensors_[*listed].shard != shard) {
          all.omissions.push_back({text_of(array.name, ".<in ", shards_[shard], '>'), "is a copy in the wrong shard"});
          continue;
        }
        if (listed) is_found[*listed] = true;
        if (!listed) unlisted.add(array.name, where_);
        all.arrays.push_back(std::move(array));
      }
      for (Omission& omission : part.omissions) {
        const Optional<int> listed = names_.find(omission.name);
        const bool belongs_here = listed && tensors_[*listed].shard == shard;
        if (belongs_here) is_found[*listed] = true;
        if (belongs_here || omission.is_data) all.omissions.push_back(std::move(omission));
      }
      if (all.arrays.size() + all.omissions.size() > max_arrays) {
        fail(where_, "its shards have more names than the limit of ", max_arrays);
      }
    }
    for (int i = 0; i < tensors_.size(); ++i) {
      if (is_found[i]) continue;
      fail(inside(where_, "tensor", tensors_[i].name), "is missing from its shard ",
           in_quotes(shards_[tensors_[i].shard]));
    }
    return all;
  }

 private:
  struct Tensor {
    std::string name;
    int shard;  ///< a position in `shards_`
  };

  void read_map(Scanner& scanner) {
    for (bool more = json::open(scanner, "{", "}"); more; more = json::next(scanner, "}")) {
      std::string name = json::read_key(scanner);
      names_.add(name, where_);
      tensors_.push_back({std::move(name), position_of_shard(json::read_string(scanner))});
    }
  }

  /// An index is a stranger's file, and must not make the reader open anything outside its folder.
  int position_of_shard(const std::string& shard) {
    if (const Optional<int> position = shard_names_.find(shard)) return *position;
    const bool has_separator = shard.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos;
    if (has_separator || shard.empty() || shard == "." || shard == "..") {
      fail(where_, "the shard ", in_quotes(shard), " is not a plain file name; shards must lie beside their index");
    }
    if (shards_.size() == max_shards) fail(where_, "has more shards than the limit of ", max_shards);
    shard_names_.add(shard, where_);
    shards_.push_back(shard);
    return shards_.size() - 1;
  }

  std::string where_;
  NameIndex names_;  // of `tensors_`
  Vector<Tensor> tensors_;
  NameIndex shard_names_;  // of `shards_`
  Vector<std::string> shards_;
};

}  // namespace tinygrad::detail::io
