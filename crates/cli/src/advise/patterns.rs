//! Writes patterns for paths. The syntax of rules has no way to quote, so `?` stands for what cannot be written.

use h5jet::runtime::stderr::printable;

/// The size of the longest pattern. With the most rules, a longer one would not fit in an environment variable.
const MAX_BYTES: usize = 400;

/// A pattern that matches this path, and as few others as can be.
pub fn exact(path: &str) -> String {
    with_wildcards(path, |_| false)
}

/// A pattern for the paths that differ from this one only in their digits.
pub fn numbered(path: &str) -> String {
    with_wildcards(path, |c| c.is_ascii_digit())
}

/// A pattern for the datasets of this one's name, in any group.
pub fn in_any_group(path: &str) -> String {
    format!("*{}", exact(last_name(path)))
}

/// The end of a path, from its last slash.
pub fn last_name(path: &str) -> &str {
    &path[path.rfind('/').unwrap_or(0)..]
}

/// The part of a pattern before its first wildcard.
pub fn prefix(pattern: &str) -> &str {
    &pattern[..pattern.find(['*', '?']).unwrap_or(pattern.len())]
}

fn with_wildcards(path: &str, is_wild: impl Fn(char) -> bool) -> String {
    let is_hidden = |c: char| !c.is_ascii_graphic() && printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8();
    // The shells disagree on how to quote the last two, and a terminal may change the spaces that are not ASCII's.
    let is_awkward = |c: char| matches!(c, ';' | '=' | '*' | '!' | '\\') || c.is_whitespace() && c != ' ';
    let mut pattern: String =
        path.chars().map(|c| if is_wild(c) || is_hidden(c) || is_awkward(c) { '?' } else { c }).collect();
    // A pattern is trimmed.
    if pattern.ends_with(' ') {
        pattern.replace_range(pattern.len() - 1.., "?");
    }
    if pattern.len() > MAX_BYTES {
        let start = pattern.floor_char_boundary(MAX_BYTES / 2 - 1);
        pattern.replace_range(start..pattern.ceil_char_boundary(pattern.len() - MAX_BYTES / 2), "*");
    }
    pattern
}

#[cfg(test)]
mod tests {
    use h5jet::runtime::settings::rules;

    use super::*;

    #[test]
    fn every_pattern_is_one_printable_rule_that_matches_its_path() {
        let letters: Vec<_> = "ab7é /;=*?!'\"\\$\n\r\t\u{1b}\u{85}\u{a0}\u{202e}\u{feff}".chars().collect();
        let mut random = fastrand::Rng::with_seed(1);
        for len in (1..12).cycle().take(5000).chain([399, 400, 401, 3000]) {
            let path: String =
                ['/'].into_iter().chain((0..len).map(|_| letters[random.usize(..letters.len())])).collect();
            for pattern in [exact(&path), numbered(&path), in_any_group(&path)] {
                let rules = rules::parse(&format!("{pattern}=keep")).unwrap();
                assert!(rules.len() == 1 && rules[0].matches(&path), "{pattern:?} for {path:?}");
                assert!(printable(&pattern) == pattern && pattern.len() <= MAX_BYTES + 1, "{pattern:?}");
            }
        }
    }
}
