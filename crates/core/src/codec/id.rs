//! The numbers that filters are registered under, and our names for them.

macro_rules! ids {
    ($($constant:ident = $id:expr, $name:literal,)*) => {
        $(pub const $constant: u32 = $id;)*
        const NAMES: &[(u32, &str)] = &[$(($constant, $name)),*];
    };
}

ids! {
    DEFLATE = 1, "deflate",
    SHUFFLE = 2, "shuffle",
    FLETCHER32 = 3, "fletcher32",
    SZIP = 4, "szip",
    NBIT = 5, "nbit",
    SCALEOFFSET = 6, "scaleoffset",
    LZO = 305, "lzo",
    BZIP2 = 307, "bzip2",
    LZF = 32000, "lzf",
    BLOSC = 32001, "blosc",
    LZ4 = 32004, "lz4",
    BITSHUFFLE = 32008, "bitshuffle",
    ZFP = 32013, "zfp",
    ZSTD = 32015, "zstd",
    SZ = 32017, "sz",
    FCIDECOMP = 32018, "fcidecomp",
    SZ3 = 32024, "sz3",
    BLOSC2 = 32026, "blosc2",
    SPERR = 32028, "sperr",
    HTJ2K = 32033, "htj2k",
    FZ = h5jet_fz_codec::FILTER_ID, "fz",
}

/// Whether the id is one of HDF5's own, which a program cannot register.
pub fn is_built_in(id: u32) -> bool {
    id < 256
}

/// The report's name for a filter: its number, if we know no other.
pub fn name(id: u32) -> String {
    NAMES.iter().find(|(known, _)| *known == id).map_or_else(|| id.to_string(), |(_, name)| name.to_string())
}

/// The id for a filter's number or [`name`], in upper or lower case.
pub fn parse(text: &str) -> Option<u32> {
    let named = || NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(id, _)| *id);
    text.parse::<u16>().ok().filter(|id| *id > 0).map(u32::from).or_else(named)
}
