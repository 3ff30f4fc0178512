// Files from Hugging Face, kept in the user's cache folder. A file gets its name only once its checksum is right.
#pragma once

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

namespace examples {

struct HubFile {
  std::string name;
  std::uintmax_t size;
  std::string sha256;
};

struct HubModel {
  std::string repository;
  std::string commit;
  std::vector<HubFile> files;
};

/// The folder that holds the model's files, after downloading those that it lacks. A download that broke off goes on
/// from where it stopped. Reads HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE, XDG_CACHE_HOME, and curl's variables for proxies
/// and certificates.
std::string fetch(const HubModel& model, std::ostream& progress = std::cerr);

}  // namespace examples
