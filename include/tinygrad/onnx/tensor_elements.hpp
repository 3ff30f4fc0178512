// The elements of an ONNX tensor: raw bytes or lists of numbers in the model's file, or bytes in a file beside it.
#pragma once

#include <charconv>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "tinygrad/base/element.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/io/array.hpp"
#include "tinygrad/io/mapping.hpp"
#include "tinygrad/io/stored_array.hpp"
#include "tinygrad/onnx/protos.hpp"

namespace tinygrad::detail::onnx {

struct ElementType {
  std::string_view name;
  Optional<DType> dtype = {};
};

/// By the file's number.
inline ElementType element_type(i64 number) {
  static const ElementType types[] = {{"undefined"},
                                      {"float32", DType::f32},
                                      {"uint8", DType::u8},
                                      {"int8", DType::i8},
                                      {"uint16", DType::u16},
                                      {"int16", DType::i16},
                                      {"int32", DType::i32},
                                      {"int64", DType::i64},
                                      {"string"},
                                      {"bool", DType::boolean},
                                      {"float16", DType::f16},
                                      {"float64", DType::f64},
                                      {"uint32", DType::u32},
                                      {"uint64", DType::u64},
                                      {"complex64"},
                                      {"complex128"},
                                      {"bfloat16", DType::bf16},
                                      {"float8e4m3fn"},
                                      {"float8e4m3fnuz"},
                                      {"float8e5m2"},
                                      {"float8e5m2fnuz"},
                                      {"uint4"},
                                      {"int4"},
                                      {"float4e2m1"},
                                      {"float8e8m0"},
                                      {"uint2"},
                                      {"int2"}};
  return number >= 0 && number < std::ssize(types) ? types[number] : ElementType{"unknown"};
}

/// Protocol buffers align nothing, so most raw bytes have to be copied before they can be read as numbers.
class DeferredCopy final : public io::DeferredRead {
 public:
  DeferredCopy(io::Bytes source, io::Allocation destination)
      : source_(std::move(source)), destination_(std::move(destination)) {}

  void finish() override {
    const std::lock_guard lock(mutex_);
    io::copy_out(source_, 0, source_.size, destination_.start);
    source_ = {};
  }

 private:
  std::mutex mutex_;
  io::Bytes source_;
  io::Allocation destination_;
};

class ElementsReader {
 public:
  ElementsReader(io::Bytes file, std::string path) : file_(std::move(file)), path_(std::move(path)) {}

  /// `tensor` has a type that the library has.
  io::Array read(const TensorProto& tensor) {
    const std::string where = io::inside(path_, "tensor", tensor.name);
    io::Array array{std::string(tensor.name), element_type(tensor.type).dtype.value(), tensor.shape, {}};
    if (array.shape.size() > Ints::capacity)
      fail(where, "has ", array.shape.size(), " axes; the limit is ", Ints::capacity);
    const u64 size = io::checked_byte_count(array.dtype, array.shape, where);
    const Optional<io::Bytes> raw = raw_bytes(tensor, size, where);
    if (!raw) return array.data = listed_elements(tensor, array.dtype, size, where).data, array;
    if (raw->size != size) fail(where, "needs ", size, " bytes for its shape, but has ", raw->size);

    constexpr u64 least_mapped_bytes = 1 << 14;
    const bool stays = size >= least_mapped_bytes && array.dtype != DType::boolean;
    if (stays && reinterpret_cast<std::uintptr_t>(raw->data.get()) % io::element_size(array.dtype) == 0)
      return array.data = raw->data, array;
    const io::Allocation copy = io::allocate_bytes(size, where);
    array.data = copy.bytes.data;
    array.deferred = std::make_shared<DeferredCopy>(*raw, copy);
    if (!stays) std::exchange(array.deferred, nullptr)->finish();
    if (array.dtype == DType::boolean) io::make_0_or_1({copy.start, size});
    return array;
  }

 private:
  Optional<io::Bytes> raw_bytes(const TensorProto& tensor, u64 size, const std::string& where) {
    Optional<io::Bytes> raw;
    std::map<std::string_view, std::string_view> external;
    i64 is_external = 0;
    std::string_view part;
    for (Fields field(tensor.message); field.next();) {
      if (field.text(3, part)) fail(where, "is one segment of a larger tensor");
      if (field.text(9, part)) raw = file_.slice(static_cast<u64>(part.data() - file_.view().data()), part.size());
      field.integer(14, is_external);
      if (!field.text(13, part)) continue;
      std::string_view key;
      std::string_view value;
      for (Fields entry(part); entry.next();) entry.text(1, key) || entry.text(2, value);
      if (key == "location" || key == "offset" || key == "length") external[key] = value;
    }
    if (is_external == 0) return raw;

    const auto number = [&](std::string_view key, u64 value) {
      if (!external.contains(key)) return value;
      const std::string_view text = external[key];
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (error != std::errc() || end != text.data() + text.size())
        fail(where, "has the ", key, " ", io::in_quotes(text));
      return value;
    };
    const io::Bytes& data = file_beside(external["location"], where);
    const u64 offset = number("offset", 0);
    const u64 length = number("length", size);
    const u64 left = data.size - std::min(offset, data.size);
    if (length > left) io::fail_cut_off(where, "its part of " + io::in_quotes(external["location"]), length, left);
    // Otherwise a small file could ask for any amount of memory.
    if ((external_bytes_ += length) > io::max_copy_ratio * mapped_bytes_)
      fail(where, "shares its bytes with too many tensors");
    return data.slice(data.size - left, length);
  }

  /// A link may lead to where the model's own does, as in Hugging Face's cache, but nowhere else.
  const io::Bytes& file_beside(std::string_view location, const std::string& where) {
    namespace fs = std::filesystem;
    if (const auto known = beside_.find(location); known != beside_.end()) return known->second;
    const fs::path name = fs::path(location).lexically_normal();
    const fs::path path = fs::path(path_).replace_filename(name);
    std::error_code unused;
    const auto resolved = [&](const fs::path& given) {
      return fs::weakly_canonical(fs::absolute(given, unused), unused);
    };
    const fs::path folder = resolved(path).parent_path();
    const bool is_plain =
        name.has_filename() && !name.has_parent_path() && location.find('\0') == std::string_view::npos;
    if (!is_plain ||
        (folder != resolved(fs::absolute(path_, unused).parent_path()) && folder != resolved(path_).parent_path()))
      fail(where, "has its data in ", io::in_quotes(location), ", which is not a file beside the model");
    if (!fs::is_regular_file(path, unused))
      fail(where, "has its data in ", io::in_quotes(location), ", which is missing");
    const io::Bytes& mapped = beside_.emplace(location, io::map_file(path)).first->second;
    mapped_bytes_ += mapped.size;
    return mapped;
  }

  /// Small integers, bools and the bits of narrow floats are listed as int32.
  static io::Bytes listed_elements(const TensorProto& tensor, DType dtype, u64 size, const std::string& where) {
    const u64 wanted = size / io::element_size(dtype);
    if (wanted > tensor.message.size()) fail(where, "needs ", wanted, " elements for its shape, but has fewer");
    const io::Allocation elements = io::allocate_bytes(size, where);
    u64 count = 0;
    const auto add = [&](Number value) {
      if (count < wanted)
        set_element(elements.start, is_narrow_float(dtype) ? DType::u16 : dtype, static_cast<i64>(count), value);
      ++count;
    };
    const unsigned integer_field = dtype == DType::i64 ? 7 : dtype == DType::u32 || dtype == DType::u64 ? 11 : 5;
    for (Fields field(tensor.message); field.next();) {
      if (dtype == DType::f32) {
        field.reals<float>(4, [&](double value) { add(value); });
      } else if (dtype == DType::f64) {
        field.reals<double>(10, [&](double value) { add(value); });
      } else {
        field.integers(integer_field, [&](i64 value) { add(value); });
      }
    }
    if (count != wanted) fail(where, "needs ", wanted, " elements for its shape, but has ", count);
    return elements.bytes;
  }

  io::Bytes file_;
  std::string path_;
  std::map<std::string, io::Bytes, std::less<>> beside_;
  u64 mapped_bytes_ = 0;
  u64 external_bytes_ = 0;
};

}  // namespace tinygrad::detail::onnx
