# Defines tinygrad::hana if Boost.Hana's headers are found. Hana's own releases serve as well as Boost's.

set(tinygrad_without_hana "tinygrad needs Boost.Hana's headers. Install them (on Debian: apt install libboost-dev), \
or set TINYGRAD_HANA_INCLUDE_DIR to the folder that holds boost/hana/.")

find_path(TINYGRAD_HANA_INCLUDE_DIR boost/hana/basic_tuple.hpp)
if(TINYGRAD_HANA_INCLUDE_DIR AND NOT TARGET tinygrad::hana)
  add_library(tinygrad::hana INTERFACE IMPORTED)
  target_include_directories(tinygrad::hana INTERFACE "${TINYGRAD_HANA_INCLUDE_DIR}")
endif()
