#include "../../examples/support/download.hpp"

#include <doctest/doctest.h>

#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <string>

#include "http_server.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"

namespace {

using tests::HttpServer;

const examples::HubModel model{
    "owner/model", "c0ffee", {{"weights", 10, "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882"}}};

std::string reply(const std::string& status, const std::string& header, const std::string& body) {
  return "HTTP/1.1 " + status + "\r\n" + header + "\r\nConnection: close\r\n\r\n" + body;
}

const std::string whole = reply("200 OK", "Content-Length: 10", "0123456789");
const std::string cut_off = reply("200 OK", "Content-Length: 10", "0123");
const std::string rest = reply("206 Partial Content", "Content-Range: bytes 4-9/10", "456789");
const std::string unavailable = reply("503 Service Unavailable", "Content-Length: 0", "");

struct Cache {
  tests::TemporaryFolder folder;
  tests::ScopedVariable cache{"XDG_CACHE_HOME", folder.path()};
  tests::ScopedVariable online{"HF_HUB_OFFLINE", ""};
  tests::ScopedVariable no_token{"HF_TOKEN", ""};
  tests::ScopedVariable direct{"no_proxy", "*"};
  std::string path = folder / "tinygrad-models/owner/model/weights";
  std::ostringstream progress;

  void check_fetches(const HttpServer& server) {
    const tests::ScopedVariable endpoint("HF_ENDPOINT", server.url() + "/");
    CHECK(examples::fetch(model, progress) + "/weights" == path);
    CHECK(tests::read_file(path) == "0123456789");
    CHECK(!std::filesystem::exists(path + ".part"));
  }

  void check_fails(const HttpServer& server, std::initializer_list<std::string> parts) {
    const tests::ScopedVariable endpoint("HF_ENDPOINT", server.url());
    tests::check_throws<std::runtime_error>([&] { examples::fetch(model, progress); }, parts);
    CHECK(!std::filesystem::exists(path));
  }
};

}  // namespace

TEST_CASE_FIXTURE(Cache, "download: a file is fetched once, with progress, and again if it shrinks") {
  const HttpServer server({whole});
  check_fetches(server);
  check_fetches(server);
  REQUIRE(server.requests().size() == 1);
  tests::check_mentions(server.requests()[0], {"GET /owner/model/resolve/c0ffee/weights "});
  tests::check_mentions(progress.str(), {"owner/model", "100%"});
  tests::write_file(path, "01234");
  check_fetches(server);
}

TEST_CASE_FIXTURE(Cache, "download: one that breaks off goes on from there") {
  const HttpServer server({cut_off, rest});
  check_fetches(server);
  tests::check_mentions(server.requests().at(1), {"Range: bytes=4-"});
}

TEST_CASE_FIXTURE(Cache, "download: the next run finishes what this one could not") {
  check_fails(HttpServer({cut_off, unavailable}), {"/weights", "503", "next run"});
  SUBCASE("from there") { check_fetches(HttpServer({rest})); }
  SUBCASE("from the start, if the server has no ranges") { check_fetches(HttpServer({whole})); }
  SUBCASE("from the start, if the kept part is wrong") {
    tests::write_file(path + ".part", "xxxx");
    check_fetches(HttpServer({rest, whole}));
  }
}

TEST_CASE_FIXTURE(Cache, "download: a busy server is given time, as long as it asks for within reason") {
  const auto too_many = [](const std::string& seconds) {
    return reply("429 Too Many Requests", "Content-Length: 0\r\nRetry-After: " + seconds, "");
  };
  check_fails(HttpServer({too_many("86400"), whole}), {"429", "86400 s"});
  check_fetches(HttpServer({unavailable, too_many("3"), whole}));
  tests::check_mentions(progress.str(), {"503; trying again in 1 s", "429; trying again in 3 s"});
}

TEST_CASE_FIXTURE(Cache, "download: other bytes are never taken for the file") {
  for (const char* body : {"", "0123", "012345678x", "<html>Please log in to this network</html>"}) {
    check_fails(HttpServer({reply("200 OK", "Server: mock", body)}), {"not the published file"});
    CHECK(!std::filesystem::exists(path + ".part"));
  }
}

TEST_CASE_FIXTURE(Cache, "download: a refusal is reported at once") {
  const HttpServer server({reply("401 Unauthorized", "Content-Length: 2", "no")});
  check_fails(server, {"401", "HF_TOKEN"});
  CHECK(server.requests().size() == 1);
  check_fails(HttpServer({reply("404 Not Found", "Content-Length: 2", "no")}), {"404", "owner/model"});
}

TEST_CASE_FIXTURE(Cache, "download: the token goes to the hub, but not to where it redirects") {
  const tests::ScopedVariable token("HF_TOKEN", "made-up");
  const HttpServer storage({whole});
  const HttpServer hub({reply("302 Found", "Location: " + storage.url() + "/blob", "")});
  check_fetches(hub);
  tests::check_mentions(hub.requests().at(0), {"Authorization: Bearer made-up"});
  CHECK(storage.requests().at(0).find("made-up") == std::string::npos);
}

TEST_CASE_FIXTURE(Cache, "download: a proxy is used") {
  const HttpServer proxy({whole});
  const HttpServer hub({unavailable});
  const tests::ScopedVariable no_exception("no_proxy", "none.invalid");
  const tests::ScopedVariable through("http_proxy", proxy.url());
  check_fetches(hub);
  tests::check_mentions(proxy.requests().at(0), {"GET " + hub.url() + "/owner/"});
}

TEST_CASE_FIXTURE(Cache, "download: offline, only the cache serves") {
  const HttpServer server({whole});
  const tests::ScopedVariable offline("HF_HUB_OFFLINE", "True");
  check_fails(server, {"HF_HUB_OFFLINE"});
  tests::write_file(path, "0123456789");
  check_fetches(server);
  CHECK(server.requests().empty());
}
