// Reads the tables of a relocatable ELF object, checking every offset against the file's size.
#pragma once

#include <cstring>
#include <string_view>

#include "tinygrad/base/error.hpp"

#ifdef __ELF__
#include <elf.h>

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A view: the bytes must outlive it.
class ElfFile {
 public:
  explicit ElfFile(std::string_view bytes) : bytes_(bytes), header_(row<Elf64_Ehdr>(bytes, 0)) {
#if defined(__x86_64__)
    constexpr int machine = EM_X86_64;
#else
    constexpr int machine = EM_AARCH64;
#endif
    if (!bytes.starts_with(ELFMAG) || header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_type != ET_REL ||
        header_.e_machine != machine) {
      fail("kernel loader", "needs a relocatable ELF object for this processor");
    }
    for (std::size_t index = 0; index < section_count(); ++index) {
      if (section(index).sh_type != SHT_SYMTAB) continue;
      symbols_ = contents(section(index));
      names_ = contents(section(section(index).sh_link));
    }
    if (symbols_.empty()) fail("kernel loader", "the object has no symbols");
  }

  /// Entry `index` of a table of `Row`.
  template <class Row>
  static Row row(std::string_view table, std::size_t index) {
    Row value;
    std::memcpy(&value, part(table, index * sizeof value, sizeof value).data(), sizeof value);
    return value;
  }

  [[nodiscard]] std::size_t section_count() const { return header_.e_shnum; }
  [[nodiscard]] Elf64_Shdr section(std::size_t index) const {
    return row<Elf64_Shdr>(part(bytes_, header_.e_shoff, section_count() * sizeof(Elf64_Shdr)), index);
  }
  [[nodiscard]] std::string_view contents(const Elf64_Shdr& of) const { return part(bytes_, of.sh_offset, of.sh_size); }

  [[nodiscard]] std::size_t symbol_count() const { return symbols_.size() / sizeof(Elf64_Sym); }
  [[nodiscard]] Elf64_Sym symbol(std::size_t index) const { return row<Elf64_Sym>(symbols_, index); }
  [[nodiscard]] std::string_view name(const Elf64_Sym& of) const {
    return part(names_, of.st_name, names_.find('\0', of.st_name) - of.st_name);
  }

 private:
  TINYGRAD_OUTLINE static std::string_view part(std::string_view whole, std::size_t offset, std::size_t size) {
    if (offset > whole.size() || size > whole.size() - offset) fail("kernel loader", "the object is cut off");
    return whole.substr(offset, size);
  }

  std::string_view bytes_;
  Elf64_Ehdr header_;
  std::string_view symbols_;
  std::string_view names_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
#endif
