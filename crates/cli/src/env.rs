//! `h5jet env`: variables in the syntax of shells and module files.

use std::os::unix::ffi::OsStrExt;

use h5jet_loader::launch::{LIBRARIES_VARIABLE, PRELOAD_VARIABLE};

use crate::CommandError;
use crate::launch::Variables;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// sh, bash and zsh
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    /// csh and tcsh
    #[value(alias = "tcsh")]
    Csh,
    Fish,
    /// A module file for Environment Modules or Lmod
    Tcl,
    /// A module file for Lmod
    Lua,
}

impl Format {
    fn quote(self, value: &[u8]) -> Vec<u8> {
        let mark = if matches!(self, Format::Tcl | Format::Lua) { b'"' } else { b'\'' };
        let escape = |&byte: &u8| match (self, byte) {
            (Format::Sh | Format::Csh, b'\'') => b"'\\''".to_vec(),
            (Format::Csh, b'!')
            | (Format::Fish, b'\'' | b'\\')
            | (Format::Tcl, b'"' | b'\\' | b'$' | b'[' | b']' | b'{' | b'}')
            | (Format::Lua, b'"' | b'\\') => vec![b'\\', byte],
            _ => vec![byte],
        };
        [mark].into_iter().chain(value.iter().flat_map(escape)).chain([mark]).collect()
    }
}

pub fn render(variables: &Variables, format: Format) -> Result<Vec<u8>, CommandError> {
    let mut text = if format == Format::Tcl { b"#%Module\n".to_vec() } else { Vec::new() };
    for (name, value) in variables {
        // A module is loaded by other people, so it adds our entry to their list.
        let prepends =
            [PRELOAD_VARIABLE, LIBRARIES_VARIABLE].contains(name) && matches!(format, Format::Tcl | Format::Lua);
        let value = value.as_bytes().split(|byte| prepends && *byte == b':').next().unwrap_or_default();
        if value.iter().any(u8::is_ascii_control) {
            return Err(format!(
                "{name} would hold a control character, which not every shell can quote; rename the path"
            ));
        }
        let (before, after) = match format {
            Format::Sh => (format!("export {name}="), ";"),
            Format::Csh => (format!("setenv {name} "), ";"),
            Format::Fish => (format!("set -gx {name} "), ";"),
            Format::Tcl => (format!("{} {name} ", if prepends { "prepend-path" } else { "setenv" }), ""),
            Format::Lua => (format!("{}(\"{name}\", ", if prepends { "prepend_path" } else { "setenv" }), ")"),
        };
        text.extend([before.as_bytes(), &format.quote(value), after.as_bytes(), b"\n"].concat());
    }
    Ok(text)
}
