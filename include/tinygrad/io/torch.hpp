// PyTorch checkpoints, in each of the three layouts that torch.save has had. Out come the tensors, row-major and under
// dotted names, and a list of what was left out.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/io/format.hpp"
#include "tinygrad/io/torch_sequence.hpp"
#include "tinygrad/io/torch_tar.hpp"
#include "tinygrad/io/torch_zip.hpp"

namespace tinygrad::detail::io {

inline constexpr std::string_view any_torch_format = "a PyTorch checkpoint";

/// In the pickle's order. Tied tensors share memory; none depends on `file`. For `allowance`, see `copy_allowance`.
inline Contents read_torch(const Source& file, std::string_view where, u64 allowance = copy_allowance) {
  using namespace checkpoint;
  const Bytes head = file.head();
  const std::string_view format = format_of(head.view());
  if (format == torch_sequence_format) return read_described(describe_sequence(file, where), allowance, where);
  if (format == tar_format) return read_described(TarReader(file, where).describe(), allowance, where);
  expect_format(head.view(), zip_format, any_torch_format, where);
  const ZipArchive archive(file, where);
  return read_described(describe_zip(archive, where), allowance, where);
}

}  // namespace tinygrad::detail::io
