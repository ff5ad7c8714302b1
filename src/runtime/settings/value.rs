//! What every parser of a setting shares.

/// A parsed value, or a description of what is accepted.
pub type Parsed<T> = Result<T, &'static str>;

pub fn switch(value: &str) -> Parsed<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err("1, 0, on, off, true, false, yes or no"),
    }
}
