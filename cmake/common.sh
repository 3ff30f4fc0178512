# shellcheck shell=bash
# Shared by the `run` scripts: installs missing packages and builds into build/. All it prints goes to standard
# error, and it never changes folder, so a program's output and relative paths stay the program's own.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build=$root/build

# What every example with published weights needs, and what they need between them.
model_packages=(ca-certificates libcli11-dev libcurl4-openssl-dev libssl-dev nlohmann-json3-dev)
example_packages=("${model_packages[@]}" libicu-dev libprotozero-dev libstb-dev)
mpi_packages=(libopenmpi-dev openmpi-bin)
opencl_packages=(ocl-icd-opencl-dev opencl-clhpp-headers)
wasm_packages=(clang lld wasi-libc libclang-rt-dev-wasm32)
browser_packages=(chromium chromium-driver python3-selenium)
cross_packages=(g++-aarch64-linux-gnu qemu-user)

# The CTest labels of the tests that a plain tests/run leaves out, and what only those tests need.
labels_left_to_ci='^(browser|emulators|install|released|sanitizers)$'
packages_left_to_ci=(gcc-arm-none-eabi libnewlib-arm-none-eabi oclgrind pkgconf qemu-user
  "${wasm_packages[@]}" "${browser_packages[@]}" nodejs node-typescript)

die() {
  echo "$*" >&2
  exit 2
}

# Installs those of the Debian packages that are missing. Elsewhere it leaves CMake to say what it lacks.
install_packages() {
  command -v dpkg-query >/dev/null || return 0
  local package installed missing=() as_root=()
  installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' "$@" 2>/dev/null) || true
  for package in "$@"; do
    # curl's variants conflict, so installing this one would remove another that serves as well.
    if [[ $package == libcurl4-openssl-dev ]] && command -v curl-config >/dev/null; then continue; fi
    [[ $'\n'$installed$'\n' == *$'\n'"installed $package"$'\n'* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Installing ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update || echo "Some package lists could not be updated; trying with those at hand"
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
  rm -f "$build/build.ninja" # so that CMake looks again for what it did not find
} >&2 </dev/null

# Installs what every build needs, what TINYGRAD_DEVICE needs, and the packages given. A driver is the user's choice.
install_toolchain() {
  if [[ ${TINYGRAD_DEVICE:-} == CL* ]]; then set -- "$@" "${opencl_packages[@]}"; fi
  install_packages g++ cmake ninja-build libboost-dev libclang-dev libclang-cpp-dev llvm-dev "$@"
}

# Installs what a plain tests/run needs, and the packages given.
install_test_packages() {
  install_toolchain clang libclang-rt-dev git python3 doctest-dev libdlpack-dev zlib1g-dev "${example_packages[@]}" \
    "${opencl_packages[@]}" pocl-opencl-icd libclblast-dev dataset-fashion-mnist procps graphviz \
    "${mpi_packages[@]}" "$@"
}

# Usage: launch DEFAULT_RANKS PROGRAM ARGUMENTS... Runs it under mpirun, with as many ranks as `--ranks N` asks for.
launch() {
  local ranks=$1 command=()
  shift
  while (($# > 0)); do
    case $1 in
      --ranks=*) ranks=${1#*=} ;;
      --ranks) ranks=${2:-} && shift ;;
      -h | --help) exec "${command[@]}" --help ;;
      *) command+=("$1") ;;
    esac
    shift || true
  done
  [[ $ranks =~ ^[1-9][0-9]*$ ]] || die "--ranks needs a whole number above 0, got \"$ranks\""
  ((ranks > 1)) || exec "${command[@]}"
  exec mpirun --allow-run-as-root --oversubscribe -n "$ranks" "${command[@]}"
}

# What the scripts need of a build folder, also of one that was first configured by hand.
script_options=(-DTINYGRAD_DEVELOP:BOOL=ON -DBUILD_TESTING:BOOL=ON -DTINYGRAD_WERROR:BOOL=ON)

has_script_options() {
  local option
  for option in "${script_options[@]}"; do
    grep --quiet --line-regexp --fixed-strings "${option#-D}" "$build/CMakeCache.txt" || return 1
  done
}

configure() {
  if [[ ! -f $build/CMakeCache.txt ]]; then
    cmake -S "$root" -B "$build" -G Ninja "${script_options[@]}"
  elif [[ ! -f $build/build.ninja ]] || ! has_script_options; then
    cmake -S "$root" -B "$build" "${script_options[@]}"
  fi
}

build_targets() {
  configure
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@"
} >&2 </dev/null

# Usage: program_for_llama TARGET SIZES. Prints the path of TARGET's program for one size of Llama. TARGET itself, which
# is for the first size that CMake knows, must have been built; the others are built here.
program_for_llama() {
  local known target=$1 folder=${1%%_*}
  known=$(sed -n 's/^TINYGRAD_LLAMA_SIZES:[A-Z]*=//p' "$build/CMakeCache.txt")
  if [[ ";$known;" != *";$2;"* ]]; then
    echo "Building for a model of these sizes, which happens only once" >&2
    cmake -S "$root" -B "$build" "-DTINYGRAD_LLAMA_SIZES:STRING=$known;$2" >/dev/null </dev/null || return
  fi
  if [[ $2 != "${known%%;*}" ]]; then
    target+=_$2
    build_targets "$target" || return
  fi
  echo "$build/${folder/example/examples}/${target#*_}"
}
