#include "api/plugins/import_table.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace blockyard::internal {
namespace {

template <typename T>
T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

uintptr_t PageOf(uintptr_t address) {
  return address - (address % static_cast<uintptr_t>(sysconf(_SC_PAGESIZE)));
}

// An entry of the dynamic section, or 0. glibc has made its addresses absolute.
uintptr_t DynamicValue(const link_map& library, Elf64_Sxword tag) {
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL;
       ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// Where the library keeps the address of `name`: once for calls, and once more
// if it takes that address.
std::vector<uintptr_t> SlotsOf(const link_map& library, std::string_view name) {
  const auto* const symbols = At<Elf64_Sym>(DynamicValue(library, DT_SYMTAB));
  const char* const names = At<char>(DynamicValue(library, DT_STRTAB));
  std::vector<uintptr_t> slots;
  for (const auto& [table, bytes] :
       {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    for (const Elf64_Rela& relocation :
         std::span(At<Elf64_Rela>(DynamicValue(library, table)),
                   DynamicValue(library, bytes) / sizeof(Elf64_Rela))) {
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (symbol.st_shndx == SHN_UNDEF && relocation.r_addend == 0 &&
          name == &names[symbol.st_name]) {
        slots.push_back(library.l_addr + relocation.r_offset);
      }
    }
  }
  return slots;
}

// Whether the loader has made `page` read-only after filling it in.
bool IsSealed(uintptr_t page) {
  const auto seals = [](dl_phdr_info* object, size_t /*size*/, void* wanted) {
    const uintptr_t address = *static_cast<uintptr_t*>(wanted);
    for (const Elf64_Phdr& part :
         std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const uintptr_t begin = object->dlpi_addr + part.p_vaddr;
      if (part.p_type == PT_GNU_RELRO && PageOf(begin) <= address &&
          address < PageOf(begin + part.p_memsz)) {
        return 1;
      }
    }
    return 0;
  };
  return dl_iterate_phdr(seals, &page) != 0;
}

bool Overwrite(uintptr_t slot, void* value) {
  const bool sealed = IsSealed(PageOf(slot));
  void* const page = At<void>(PageOf(slot));
  if (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return false;
  std::atomic_ref(*At<void*>(slot)).store(value);
  if (sealed) mprotect(page, 1, PROT_READ);
  return true;
}

}  // namespace

bool RedirectImport(const char* path, std::string_view name,
                    void* replacement) {
  void* const handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return false;
  link_map* library = nullptr;
  bool redirected = false;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) == 0) {
    for (const uintptr_t slot : SlotsOf(*library, name)) {
      redirected |= Overwrite(slot, replacement);
    }
  }
  dlclose(handle);
  return redirected;
}

}  // namespace blockyard::internal
