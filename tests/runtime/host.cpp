#include "tinygrad/runtime/cpu/host_cpu.hpp"

#include <doctest/doctest.h>
#include <sched.h>

#include <string>
#include <thread>

#include "support/sandbox.hpp"
#include "tinygrad/runtime/cpu/cpu_count.hpp"

using namespace tinygrad::detail;
using tests::write_file;

TEST_CASE("a cgroup v2 quota is rounded up, and the tightest ancestor wins") {
  const tests::TemporaryFolder mount;
  write_file(mount / "jobs/one/cpu.max", "max 100000\n");
  CHECK(cgroup_quota("0::/jobs/one\n", mount.path()) == no_cpu_quota);
  write_file(mount / "jobs/one/cpu.max", "450000 100000\n");
  CHECK(cgroup_quota("0::/jobs/one\n", mount.path()) == 5);
  write_file(mount / "jobs/cpu.max", "100000 50000\n");
  CHECK(cgroup_quota("0::/jobs/one\n", mount.path()) == 2);
  write_file(mount / "cpu.max", "1000 100000\n");
  CHECK(cgroup_quota("0::/\n", mount.path()) == 1);
}

TEST_CASE("a cgroup v1 quota comes from the cpu controller, also when a container sees only its own group") {
  const tests::TemporaryFolder mount;
  const std::string membership = "4:cpuset:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n";
  write_file(mount / "cpuset/cpu.max", "100000 100000\n");
  write_file(mount / "cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write_file(mount / "cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  CHECK(cgroup_quota(membership, mount.path()) == no_cpu_quota);
  write_file(mount / "cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  CHECK(cgroup_quota(membership, mount.path()) == 3);
}

TEST_CASE("cgroup files that make no sense set no quota") {
  const tests::TemporaryFolder mount;
  CHECK(cgroup_quota("", mount.path()) == no_cpu_quota);
  CHECK(cgroup_quota("nonsense", mount.path()) == no_cpu_quota);
  for (const char* limit : {"", "100000", "100000 0", "some words"}) {
    write_file(mount / "cpu.max", limit);
    CHECK(cgroup_quota("0::/\n", mount.path()) == no_cpu_quota);
  }
}

TEST_CASE("affinity limits the usable CPUs") {
  std::thread([] {
    cpu_set_t only_this{};
    CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &only_this);
    CHECK(::sched_setaffinity(0, sizeof only_this, &only_this) == 0);
    CHECK(usable_cpus() == 1);
  }).join();
}

TEST_CASE("cache sizes come from the data caches") {
  const tests::TemporaryFolder caches;
  const auto describe = [&](const std::string& index, const char* level, const char* type, const char* size) {
    write_file(caches / (index + "/level"), level);
    write_file(caches / (index + "/type"), type);
    write_file(caches / (index + "/size"), size);
  };
  describe("index0", "1\n", "Data\n", "48K\n");
  write_file(caches / "index0/ways_of_associativity", "12\n");
  describe("index1", "1\n", "Instruction\n", "32K\n");
  describe("index2", "2\n", "Unified\n", "2048K\n");
  describe("index3", "3\n", "Unified\n", "32768K\n");

  Target target;
  read_cache_sizes(caches / "absent", target);
  CHECK(target.l2_bytes == Target{}.l2_bytes);
  read_cache_sizes(caches.path(), target);
  CHECK(target.l1_bytes == 48 << 10);
  CHECK(target.l1_ways == 12);
  CHECK(target.l2_bytes == 2 << 20);
}
