// Copies a bounded tensor between the caller's memory and the workspace, where each axis has room for its bound.
#include "specimen.h"

/* `to_room` and `from_room` are the extents in memory. */
static void Copy_real_elements(char* to, const int64_t* to_room, const char* from, const int64_t* from_room,
                               const int64_t* extents, int rank, size_t element_bytes) {
  size_t to_step = element_bytes;
  size_t from_step = element_bytes;
  bool is_dense = true;
  for (int axis = 1; axis < rank; ++axis) {
    to_step *= (size_t)to_room[axis];
    from_step *= (size_t)from_room[axis];
    is_dense = is_dense && to_room[axis] == from_room[axis];
  }
  if (extents[0] == 0 || to_step == 0 || from_step == 0) return;
  if (is_dense) memcpy(to, from, (size_t)extents[0] * to_step);
  for (size_t i = 0; !is_dense && i < (size_t)extents[0]; ++i) {
    Copy_real_elements(to + i * to_step, to_room + 1, from + i * from_step, from_room + 1, extents + 1, rank - 1,
                       element_bytes);
  }
}
