// Turns a relocatable object into executable memory. It needs no linker and no LLVM, so a warm cache starts neither.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/dynamic_loader.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/runtime/cpu/host_memory.hpp"
#include "tinygrad/runtime/cpu/toolchain/elf_file.hpp"
#include "tinygrad/runtime/cpu/toolchain/elf_relocation.hpp"

#ifdef __ELF__
#include <elf.h>

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Finds what kernels call: libm, libc behind it, and the compiler's support routines. The program may have linked
/// none of them, so they are opened here, and stay open.
inline const void* system_symbol(const std::string& name) {
  for (const char* library : {"libm.so.6", "libgcc_s.so.1"}) {
    if (const void* address = LibraryHandle(library).find(name.c_str())) return address;
  }
  if (const void* address = LibraryHandle::find_in_process(name.c_str())) return address;
  fail("kernel loader", "the kernel uses \"", name, "\", which no system library defines");
}

/// Where each section goes: trampolines, code and constants first, then writable data on pages of its own.
struct ObjectLayout {
  static constexpr std::size_t not_loaded = SIZE_MAX;

  Vector<std::size_t> section_offsets;
  std::size_t executable_bytes = 0;
  std::size_t bytes = 0;

  explicit ObjectLayout(const ElfFile& file)
      : section_offsets(static_cast<i64>(file.section_count()), not_loaded),
        bytes(file.symbol_count() * sizeof(Trampoline)) {
    append_sections(file, SHF_ALLOC);
    executable_bytes = bytes = whole_pages(bytes);
    append_sections(file, SHF_ALLOC | SHF_WRITE);
  }

 private:
  void append_sections(const ElfFile& file, u64 access) {
    for (std::size_t index = 0; index < file.section_count(); ++index) {
      const Elf64_Shdr section = file.section(index);
      if ((section.sh_flags & (SHF_ALLOC | SHF_WRITE)) != access) continue;
      section_offsets[static_cast<i64>(index)] = aligned_size(bytes, std::max<std::size_t>(section.sh_addralign, 1));
      bytes = section_offsets[static_cast<i64>(index)] + section.sh_size;
    }
  }
};

/// Owns the memory that the object's functions run from.
class LoadedObject {
 public:
  explicit LoadedObject(const ElfFile& file) : layout_(file), image_(layout_.bytes) {
    for (std::size_t index = 0; index < file.section_count(); ++index) copy_section(file, index);
    for (std::size_t index = 0; index < file.section_count(); ++index) relocate(file, file.section(index));
    if (::mprotect(image_.data(), layout_.executable_bytes, PROT_READ | PROT_EXEC) != 0) {
      fail("kernel loader", "the system does not let this process make memory executable");
    }
    __builtin___clear_cache(image_.data(), image_.data() + layout_.executable_bytes);
  }

  /// `file` is the one that was loaded.
  [[nodiscard]] const void* function(const ElfFile& file, std::string_view name) const {
    for (std::size_t index = 0; index < file.symbol_count(); ++index) {
      const Elf64_Sym symbol = file.symbol(index);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && file.name(symbol) == name) return address_of(file, symbol);
    }
    fail("kernel loader", "the object has no function \"", name, "\"");
  }

 private:
  [[nodiscard]] bool is_loaded(std::size_t section) const {
    return std::cmp_less(section, layout_.section_offsets.size()) &&
           layout_.section_offsets[static_cast<i64>(section)] != ObjectLayout::not_loaded;
  }

  [[nodiscard]] char* start_of(std::size_t section) const {
    return image_.data() + layout_.section_offsets[static_cast<i64>(section)];
  }

  [[nodiscard]] const void* address_of(const ElfFile& file, const Elf64_Sym& symbol) const {
    if (symbol.st_shndx == SHN_UNDEF) return system_symbol(std::string(file.name(symbol)));
    if (!is_loaded(symbol.st_shndx)) fail("kernel loader", "\"", file.name(symbol), "\" is in no loadable section");
    return start_of(symbol.st_shndx) + symbol.st_value;
  }

  void copy_section(const ElfFile& file, std::size_t index) {
    const Elf64_Shdr section = file.section(index);
    if (!is_loaded(index) || section.sh_type == SHT_NOBITS) return;  // fresh pages already hold zeros
    std::memcpy(start_of(index), file.contents(section).data(), section.sh_size);
  }

  /// The address that a relocation refers to, before its addend: a symbol, or a part of that symbol's trampoline.
  const void* referent(const ElfFile& file, std::uint32_t type, std::size_t symbol_index) {
    const Elf64_Sym symbol = file.symbol(symbol_index);
    const bool far_call = is_branch_relocation(type) && symbol.st_shndx == SHN_UNDEF;
    if (!far_call && !is_got_relocation(type)) return address_of(file, symbol);
    auto* trampoline = reinterpret_cast<Trampoline*>(image_.data()) + symbol_index;
    if (trampoline->address == nullptr) new (trampoline) Trampoline{.address = address_of(file, symbol)};
    return far_call ? static_cast<const void*>(trampoline) : &trampoline->address;
  }

  void relocate(const ElfFile& file, const Elf64_Shdr& table) {
    if (table.sh_type != SHT_RELA || !is_loaded(table.sh_info)) return;
    const std::size_t section_bytes = file.section(table.sh_info).sh_size;
    for (std::size_t index = 0; index < table.sh_size / sizeof(Elf64_Rela); ++index) {
      const auto entry = ElfFile::row<Elf64_Rela>(file.contents(table), index);
      const auto type = static_cast<std::uint32_t>(ELF64_R_TYPE(entry.r_info));
      if (entry.r_offset > section_bytes || relocation_bytes(type) > section_bytes - entry.r_offset) {
        fail("kernel loader", "a relocation lies outside its section");
      }
      const auto target = reinterpret_cast<i64>(referent(file, type, ELF64_R_SYM(entry.r_info)));
      apply_relocation(type, start_of(table.sh_info) + entry.r_offset, target + entry.r_addend);
    }
  }

  ObjectLayout layout_;
  MappedPages image_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
#endif
