// The folder that a fine-tuning run writes. It never replaces another run's work.
#pragma once

#include <filesystem>
#include <string>

#include "files.hpp"

namespace examples {

class OutputFolder {
 public:
  /// Claims `path` for this process. A new run needs a folder without a model; a resumed one needs its checkpoint.
  OutputFolder(const std::string& path, bool resume)
      : path_(checked(path, resume)), lock_(make_folder(path), O_RDONLY) {
    if (!lock_.try_lock()) fail(path, ": another run is writing to this folder");
    remove_unfinished_saves();
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string checkpoint() const { return path_ + checkpoint_name; }

 private:
  static constexpr const char* checkpoint_name = "/checkpoint.safetensors";

  static std::string checked(const std::string& path, bool resume) {
    const bool has_checkpoint = std::filesystem::exists(path + checkpoint_name);
    if (resume && !has_checkpoint) fail(path, ": has no checkpoint to resume from");
    if (resume) return path;
    if (has_checkpoint) fail(path, ": holds an earlier run; add --resume to go on with it, or choose another --output");
    for (const char* name : {"model.safetensors", "config.json"}) {
      if (std::filesystem::exists(path + "/" + name))
        fail(path, ": already holds a ", name, "; choose another --output");
    }
    return path;
  }

  /// A run that is killed while it saves leaves a file as large as the checkpoint.
  void remove_unfinished_saves() const {
    for (const auto& entry : std::filesystem::directory_iterator(path_)) {
      const std::string name = entry.path().filename();
      const bool is_ours = name.starts_with("checkpoint.safetensors.") || name.starts_with("model.safetensors.");
      if (is_ours && name.ends_with(".tmp")) std::filesystem::remove(entry);
    }
  }

  std::string path_;
  File lock_;
};

}  // namespace examples
