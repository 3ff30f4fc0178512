#include "download.hpp"

#include <curl/curl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iomanip>
#include <memory>
#include <thread>
#include <utility>

#include "files.hpp"

namespace examples {
namespace {

constexpr int attempts = 3;
constexpr std::chrono::seconds longest_pause{300};

/// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

bool is_offline() {
  std::string value = variable({"HF_HUB_OFFLINE"});
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::string cache_folder() {
  if (variable({"XDG_CACHE_HOME", "HOME"}).empty()) fail("downloads need a cache folder: set XDG_CACHE_HOME or HOME");
  return variable({"XDG_CACHE_HOME"}, variable({"HOME"}) + "/.cache") + "/tinygrad-models";
}

std::string url_of(const HubModel& model, const HubFile& file) {
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint + "/" + model.repository + "/resolve/" + model.commit + "/" + file.name;
}

std::string sha256_of(const std::string& path) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) != 1) fail("OpenSSL offers no SHA-256");
  const File file(path, O_RDONLY);
  for (std::string block = file.read_some(); !block.empty(); block = file.read_some()) {
    EVP_DigestUpdate(hash.get(), block.data(), block.size());
  }
  unsigned char digest[32] = {};
  EVP_DigestFinal_ex(hash.get(), digest, nullptr);
  std::ostringstream digits;
  for (const int byte : digest) digits << std::hex << std::setfill('0') << std::setw(2) << byte;
  return digits.str();
}

bool has_size(const std::string& path, std::uintmax_t size) {
  std::error_code missing;
  return std::filesystem::file_size(path, missing) == size;
}

/// A line that is drawn over on a terminal, and anywhere else a line for each quarter of a large file.
class Meter {
 public:
  Meter(const HubFile& file, std::ostream& output)
      : file_(file), output_(output), on_terminal_(&output == &std::cerr && ::isatty(STDERR_FILENO) == 1) {}
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() {
    if (on_terminal_ && shown_ > 0) output_ << '\n';
  }

  void show(std::uintmax_t done) {
    const std::uintmax_t percent = done * 100 / file_.size;
    const std::uintmax_t interval = on_terminal_ ? 1 : file_.size < 10'000'000 ? 100 : 25;
    if (percent / interval == shown_ / interval) return;
    shown_ = percent;
    std::ostringstream line;
    line << file_.name << std::setw(5) << percent << "% of " << std::fixed << std::setprecision(1)
         << static_cast<double>(file_.size) / 1e6 << " MB";
    output_ << (on_terminal_ ? '\r' + line.str() : line.str() + '\n') << std::flush;
  }

 private:
  const HubFile& file_;
  std::ostream& output_;
  bool on_terminal_;
  std::uintmax_t shown_ = 0;
};

/// Brings one file to `path`, by way of `path`.part.
class Download {
 public:
  Download(std::string url, const HubFile& file, const std::string& path, std::ostream& progress)
      : url_(std::move(url)),
        file_(file),
        path_(path),
        part_(path + ".part", O_WRONLY | O_CREAT | O_APPEND),
        size_(std::filesystem::file_size(path + ".part")),
        meter_(file, progress),
        progress_(progress) {}

  void run() {
    for (int attempt = 0; attempt < attempts; ++attempt) {
      pause();
      const bool is_resumed = size_ > 0;
      if (size_ < file_.size && !request_rest()) continue;
      if (size_ == file_.size && sha256_of(path_ + ".part") == file_.sha256) return part_.publish_as(path_);
      problem_ = "what arrived is not the published file, as its size or checksum differs";
      start_over();
      if (!is_resumed) break;  // Otherwise the fault may have been in the part that was already here.
    }
    give_up();
  }

 private:
  [[noreturn]] void give_up() const {
    if (size_ == 0) ::unlink((path_ + ".part").c_str());
    fail("cannot download ", url_, ": ", problem_, size_ > 0 ? "; the next run goes on from there" : "");
  }

  void pause() {
    if (pause_.count() == 0) return;
    progress_ << problem_ << "; trying again in " << pause_.count() << " s\n" << std::flush;
    std::this_thread::sleep_for(std::exchange(pause_, {}));
  }

  /// A busy server gets as long as it asks for, or else twice as long each time.
  void back_off(CURL* curl) {
    curl_off_t asked = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &asked);
    pause_ = std::max(std::chrono::seconds(asked), std::exchange(backoff_, 2 * backoff_));
    if (pause_ <= longest_pause) return;
    problem_ += "; the server asks to wait " + std::to_string(asked) + " s";
    give_up();
  }

  void start_over() {
    part_.clear();
    size_ = 0;
  }

  static std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t count, void* download) {
    auto& self = *static_cast<Download*>(download);
    try {
      self.size_ += count;
      if (self.size_ > self.file_.size) return 0;
      self.part_.write({bytes, count});
      self.meter_.show(self.size_);
      return count;
    } catch (...) {  // It must not pass through curl's C.
      self.write_error_ = std::current_exception();
      return 0;
    }
  }

  /// Whether there is now enough to judge. It throws if another attempt could not help.
  bool request_rest() {
    const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(), curl_easy_cleanup);
    if (!curl) fail("curl could not start");
    const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(curl.get(), option, value); };
    char details[CURL_ERROR_SIZE] = "";
    set(CURLOPT_ERRORBUFFER, details);
    set(CURLOPT_URL, url_.c_str());
    set(CURLOPT_USERAGENT, "tinygrad.hpp");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 30L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, 300L);  // A mirror may be silent while it fetches the file itself.
    set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(size_));
    set(CURLOPT_WRITEFUNCTION, receive);
    set(CURLOPT_WRITEDATA, this);
    if (const std::string token = variable({"HF_TOKEN"}); !token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);  // curl keeps it from the other hosts that a redirect leads to.
      set(CURLOPT_XOAUTH2_BEARER, token.c_str());
    }
    if (const std::string bundle = variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE"}); !bundle.empty()) {
      set(CURLOPT_CAINFO, bundle.c_str());
    }

    const CURLcode result = curl_easy_perform(curl.get());
    if (write_error_) std::rethrow_exception(write_error_);
    if (result == CURLE_OK || size_ >= file_.size) return true;

    problem_ = *details != '\0' ? details : curl_easy_strerror(result);
    long status = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
    if (status == 401 || status == 403) problem_ += "; check HF_TOKEN, or unset it";
    if (status == 401 || status == 403 || status == 404) give_up();
    if (status == 408 || status == 429 || status >= 500) back_off(curl.get());
    if (result == CURLE_RANGE_ERROR) start_over();
    return false;
  }

  std::string url_;
  const HubFile& file_;
  std::string path_;
  File part_;
  std::uintmax_t size_;
  Meter meter_;
  std::ostream& progress_;
  std::chrono::seconds pause_{0};  ///< before the next attempt
  std::chrono::seconds backoff_{1};
  std::string problem_;
  std::exception_ptr write_error_;
};

}  // namespace

std::string fetch(const HubModel& model, std::ostream& progress) {
  std::string folder = cache_folder() + "/" + model.repository;
  const auto is_here = [&](const HubFile& file) { return has_size(folder + "/" + file.name, file.size); };
  if (std::ranges::all_of(model.files, is_here)) return folder;
  if (is_offline()) fail(model.repository, " is not whole in ", folder, ", and HF_HUB_OFFLINE forbids downloading it");

  const File lock(make_folder(folder), O_RDONLY);
  if (!lock.try_lock()) {
    progress << "Waiting for another download of " << model.repository << '\n' << std::flush;
    lock.wait_for_lock();
  }
  if (std::ranges::all_of(model.files, is_here)) return folder;
  progress << "Downloading " << model.repository << " into " << folder << '\n';
  for (const HubFile& file : model.files) {
    if (!is_here(file)) Download(url_of(model, file), file, folder + "/" + file.name, progress).run();
  }
  return folder;
}

}  // namespace examples
