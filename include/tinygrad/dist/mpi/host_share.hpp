// Divides a host's cores among its ranks.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/dist/mpi/mpi_session.hpp"
#include "tinygrad/runtime/cpu/cpu_count.hpp"
#include "tinygrad/waist/api.hpp"

namespace tinygrad::detail {

struct HostShare {
  int local_rank = 0;
  int threads = 1;
};

#ifdef __APPLE__

inline void undo_default_binding() {}
inline std::vector<char> allowed_cpus() { return std::vector<char>(static_cast<std::size_t>(cpus_online()), 1); }

#else

/// Open MPI 4 passes its options on in variables. Version 5 leaves them on its `command` line.
inline bool user_chose_binding(const std::string& command) {
  for (char** variable = environment_block(); *variable != nullptr; ++variable) {
    for (const std::string_view choice :
         {"OMPI_MCA_hwloc_base_", "OMPI_MCA_rmaps_base_mapping", "OMPI_MCA_rmaps_base_cpus", "OMPI_MCA_orte_rankfile",
          "OMPI_MCA_rmaps_rank_file", "PRTE_MCA_hwloc_default_", "PRTE_MCA_rmaps_default_"}) {
      if (std::string_view(*variable).starts_with(choice)) return true;
    }
  }
  return any_of(Vector<std::string_view>{"-bind-to", "-map-by", "-cpu-list", "-cpu-set", "-cpus-per", "-rankfile",
                                         "hwloc_", "rmaps_"},
                [&](std::string_view option) { return command.find(option) != std::string::npos; });
}

/// Unless told otherwise, Open MPI binds each of a few ranks to a single core, and would leave the rest idle. Such a
/// rank takes its launcher's cores again. A binding that the user asked for stays.
inline void undo_default_binding() {
  const bool is_version_5 = std::getenv("PRTE_LAUNCHED") != nullptr;
  if (!is_version_5 && std::getenv("OMPI_MCA_orte_bound_at_launch") == nullptr) return;
  const std::string command = is_version_5 ? file_contents(text_of("/proc/", ::getppid(), "/cmdline")) : "";
  cpu_set_t own[8];
  cpu_set_t launcher[8];
  if (user_chose_binding(command) || ::sched_getaffinity(0, sizeof own, own) != 0 ||
      ::sched_getaffinity(::getppid(), sizeof launcher, launcher) != 0 || CPU_EQUAL_S(sizeof own, own, launcher))
    return;
  // On other hosts the launcher is a daemon, which does not show what the user asked for.
  if (command.substr(0, command.find('\0')).ends_with("prted")) {
    warn(text_of("Open MPI has bound this rank to ", CPU_COUNT_S(sizeof own, own), " of ",
                 CPU_COUNT_S(sizeof launcher, launcher),
                 " CPUs; `mpirun --bind-to none` lets the ranks share them all"));
  } else {
    ::sched_setaffinity(0, sizeof launcher, launcher);
  }
}

/// A flag for each CPU.
inline std::vector<char> allowed_cpus() {
  cpu_set_t mask[8];
  std::vector<char> allowed(8 * sizeof mask);
  if (::sched_getaffinity(0, sizeof mask, mask) != 0) return allowed;
  for (std::size_t cpu = 0; cpu < allowed.size(); ++cpu) allowed[cpu] = CPU_ISSET_S(cpu, sizeof mask, mask) ? 1 : 0;
  return allowed;
}

#endif

/// Each CPU counts in equal parts for the ranks that may run on it, and a cgroup's quota for all ranks of the host.
inline HostShare share_host(MPI_Comm all) {
  undo_default_binding();
  MPI_Comm host = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host), "MPI_Comm_split_type");
  HostShare share;
  int neighbours = 1;
  MPI_Comm_rank(host, &share.local_rank);
  MPI_Comm_size(host, &neighbours);
  const std::vector<char> own = allowed_cpus();
  std::vector<int> users(own.begin(), own.end());
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, users.data(), static_cast<int>(users.size()), MPI_INT, MPI_SUM, host),
            "MPI_Allreduce");
  MPI_Comm_free(&host);

  double cpus = 1e-6;  // Thirds must add up to one.
  for (std::size_t cpu = 0; cpu < own.size(); ++cpu) cpus += own[cpu] != 0 ? 1.0 / users[cpu] : 0;
  share.threads = static_cast<int>(std::max<i64>(std::min(static_cast<i64>(cpus), own_cgroup_quota() / neighbours), 1));
  return share;
}

}  // namespace tinygrad::detail
