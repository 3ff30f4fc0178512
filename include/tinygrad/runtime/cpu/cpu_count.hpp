// How many threads are worth running: the CPUs in the process's affinity mask, capped by its cgroup quota.
#pragma once

#include <algorithm>
#include <limits>
#include <string>
#include <string_view>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/base/system.hpp"
#include "tinygrad/base/text.hpp"

namespace tinygrad::detail {

inline constexpr i64 no_cpu_quota = std::numeric_limits<i64>::max();

/// The CPUs, rounded up, that one cgroup folder of either version allows. "max" and -1 both mean no limit.
inline i64 cgroup_folder_quota(const std::string& folder) {
  std::string limit = file_contents(folder + "/cpu.max");
  if (limit.empty()) {
    limit = text_of(file_contents(folder + "/cpu.cfs_quota_us"), ' ', file_contents(folder + "/cpu.cfs_period_us"));
  }
  std::string_view fields = limit;
  const i64 quota = leading_number(take_field(fields, ' '));
  const i64 period = leading_number(fields);
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : no_cpu_quota;
}

inline bool lists_cpu_controller(std::string_view controllers) {
  while (!controllers.empty()) {
    if (take_field(controllers, ',') == "cpu") return true;
  }
  return false;
}

/// The tightest quota on the groups in `membership`, the text of /proc/self/cgroup, and on their ancestors.
/// Visiting ancestors also serves containers, which see their own group at the mount point.
inline i64 cgroup_quota(std::string_view membership, std::string_view mount_point) {
  i64 cpus = no_cpu_quota;
  while (!membership.empty()) {
    std::string_view line = take_field(membership, '\n');  // id:controllers:path; version 2 names no controllers
    take_field(line, ':');
    const std::string_view controllers = take_field(line, ':');
    if (!controllers.empty() && !lists_cpu_controller(controllers)) continue;
    std::string folder = text_of(mount_point, '/', controllers);
    while (!line.empty()) {
      folder += text_of('/', take_field(line, '/'));
      cpus = std::min(cpus, cgroup_folder_quota(folder));
    }
  }
  return cpus;
}

inline i64 own_cgroup_quota() { return cgroup_quota(file_contents("/proc/self/cgroup"), "/sys/fs/cgroup"); }

inline int usable_cpus() { return static_cast<int>(std::min(cpus_in_affinity_mask(), own_cgroup_quota())); }

}  // namespace tinygrad::detail
