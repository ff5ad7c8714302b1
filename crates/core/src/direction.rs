//! Which way data moves.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// From the program's memory into chunks, which are encoded.
    Write,
    /// From chunks, which are decoded, into the program's memory.
    Read,
}
