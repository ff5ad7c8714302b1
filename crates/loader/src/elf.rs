//! Executables and libraries, as files.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;
use memmap2::Mmap;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolKind};

/// The words that every HDF5 has in its writable data, followed by its version.
const VERSION_MARK: &[u8] = b"HDF5 library version: ";

/// An ELF file, mapped into memory.
pub struct Image(Mmap);

/// A function whose address the dynamic linker puts in a module's table.
pub struct Import {
    pub name: String,
    /// The address of the function's place in the table, before the module's load bias is added.
    pub slot: u64,
    /// Whether the module has a function of that name itself.
    pub is_defined: bool,
}

impl Image {
    /// Maps a file. Returns none for anything but a whole 64-bit ELF file.
    pub fn open(path: &Path) -> Option<Image> {
        if !path.is_file() {
            return None;
        }
        let file = File::open(path).ok()?;
        // SAFETY: programs and libraries are replaced, not rewritten in place; the dynamic linker relies on that too.
        let image = Image(unsafe { Mmap::map(&file) }.ok()?);
        image.parsed().is_some().then_some(image)
    }

    fn parsed(&self) -> Option<ElfFile64<'_, NativeEndian>> {
        ElfFile64::parse(&self.0[..]).ok()
    }

    pub fn starts_with(&self, bytes: &[u8]) -> bool {
        self.0.starts_with(bytes)
    }

    /// The dynamic linker that the program names.
    pub fn interpreter(&self) -> Option<&Path> {
        let headers = self.parsed()?.elf_program_headers();
        let name = headers.iter().find_map(|header| header.interpreter(NativeEndian, &self.0[..]).ok()?)?;
        Some(Path::new(OsStr::from_bytes(name)))
    }

    /// The version of the HDF5 that the file holds, whatever became of its symbols.
    pub fn hdf5_version(&self) -> Option<[u32; 3]> {
        let parse = |text: &[u8]| {
            let mut numbers =
                text.split(|byte| !byte.is_ascii_digit()).map(|digits| str::from_utf8(digits).ok()?.parse().ok());
            Some([numbers.next()??, numbers.next()??, numbers.next()??])
        };
        let headers = self.parsed()?.elf_program_headers();
        let writable = headers.iter().filter(|header| header.p_flags(NativeEndian).contains(object::elf::PF_W));
        let mut contents = writable.filter_map(|header| header.data(NativeEndian, &self.0[..]).ok());
        contents.find_map(|bytes| {
            memmem::find_iter(bytes, VERSION_MARK).find_map(|at| parse(&bytes[at + VERSION_MARK.len()..]))
        })
    }

    /// The address of an exported function's value in the table of dynamic symbols, and that value.
    pub fn export(&self, name: &str) -> Option<(u64, u64)> {
        /// The size of an `Elf64_Sym`, and the offset of its value.
        const ENTRY: (u64, u64) = (24, 8);
        let elf = self.parsed()?;
        let table = elf.section_by_name(".dynsym")?.address();
        let symbol = elf.dynamic_symbols().find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))?;
        Some((table + symbol.index().0 as u64 * ENTRY.0 + ENTRY.1, symbol.address()))
    }

    /// Whether the file imports anything with a `wanted` name. This is much quicker than listing its imports.
    pub fn uses(&self, wanted: impl Fn(&str) -> bool) -> bool {
        let uses = |elf: ElfFile64<_>| elf.dynamic_symbols().any(|s| s.is_undefined() && s.name().is_ok_and(&wanted));
        self.parsed().is_some_and(uses)
    }

    /// Whether HDF5's functions have a prefix here, as in ITK and VTK. Their names are in error messages too, so this
    /// holds for a stripped file.
    pub fn has_renamed_hdf5(&self) -> bool {
        memmem::find(&self.0, b"_H5Fcreate\0").is_some()
    }

    /// The name of the function that covers `address`, if the file lists it.
    pub fn function_at(&self, address: u64) -> Option<&[u8]> {
        let elf = self.parsed()?;
        let mut functions = elf.symbols().chain(elf.dynamic_symbols()).filter(|s| s.kind() == SymbolKind::Text);
        functions.find(|symbol| address.wrapping_sub(symbol.address()) < symbol.size())?.name_bytes().ok()
    }

    /// The imports with a `wanted` name. Returns none if the file has lost the sections that list them.
    pub fn imports(&self, wanted: impl Fn(&str) -> bool) -> Option<Vec<Import>> {
        let elf = self.parsed()?;
        let symbols = elf.dynamic_symbol_table()?;
        let imports = elf.dynamic_relocations()?.filter_map(|(slot, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            let symbol = symbols.symbol_by_index(index).ok()?;
            if relocation.addend() != 0 {
                return None;
            }
            let name = symbol.name().ok().filter(|name| wanted(name))?;
            Some(Import { name: name.into(), slot, is_defined: symbol.is_definition() })
        });
        Some(imports.collect())
    }

    /// Whether the file exports anything with a `wanted` name.
    pub fn defines(&self, wanted: impl Fn(&str) -> bool) -> bool {
        let defines =
            |elf: ElfFile64<_>| elf.dynamic_symbols().any(|s| s.is_definition() && s.name().is_ok_and(&wanted));
        self.parsed().is_some_and(defines)
    }

    /// The addresses of what the file defines under HDF5's prefix. Local functions are left out, since the compiler
    /// may have changed how they are called.
    pub fn hdf5_symbols(&self) -> HashMap<String, u64> {
        let Some(elf) = self.parsed() else { return HashMap::new() };
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        symbols
            .filter(|symbol| symbol.is_definition() && (symbol.is_global() || symbol.kind() == SymbolKind::Data))
            .filter_map(|symbol| Some((symbol.name().ok().filter(|name| name.starts_with("H5"))?, symbol.address())))
            .map(|(name, address)| (name.split('@').next().unwrap_or(name).into(), address))
            .collect()
    }
}
