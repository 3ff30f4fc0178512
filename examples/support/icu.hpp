// What the sources that call ICU share. No header includes this one, so the examples themselves never parse ICU's.
#pragma once

#include <unicode/utypes.h>

#include <string_view>

#include "files.hpp"

namespace examples {

/// Throws if `status` is an error. `action` completes "ICU cannot ...".
inline void require_success(UErrorCode status, std::string_view action) {
  if (U_FAILURE(status)) fail("ICU cannot ", action, ": ", u_errorName(status));
}

}  // namespace examples
