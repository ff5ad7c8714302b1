//! `H5JET_COMPRESS`: rules that choose a new dataset's filters.

use std::ops::RangeInclusive;

use h5jet_core::codec::round::Precision;
use h5jet_core::codec::{FilterSpec, Method, fz, id};
use wildmatch::WildMatch;

use super::Parsed;

const MAX_RULES: usize = 256;
const MAX_RULE_BYTES: usize = 1024;
const MAX_FILTERS: usize = 8;
const FORM: &str = "rules such as /temp*=fz:abs=0.01;/*=shuffle+zstd:3, each a pattern, =, and filters";
const FILTERS: &str = "filters from round, fz, zfp, sz3, shuffle, deflate, zstd, lz4, lzf, bzip2, bitshuffle, blosc and \
                       fletcher32, with + between them; or none, or keep";
const ROUND: &str = "round first, with one of abs=0.01 (finite and above zero), bits=9 (1 to 52) and digits=3 (1 to 15): \
                     round:abs=0.01, or round:bits=9,sentinel=-999+shuffle+zstd";
const CHECKED: &str = "zfp or sz3 first, with a bound that is finite and above zero, and no filter after it but \
                       fletcher32: zfp:abs=0.01";
const FZ: &str = "fz first, with a bound that is finite and above zero: fz:abs=0.01, or fz:abs=0.01,zstd,sentinel=-999";

/// A pattern for datasets' paths, and the filters that the matching datasets get.
#[derive(Debug)]
pub struct Rule {
    /// The rule as the user wrote it.
    pub text: String,
    pattern: WildMatch,
    /// The filters to give; none for a rule that keeps the program's filters.
    pub filters: Option<Vec<FilterSpec>>,
    pub lossy: Option<LossyStep>,
}

/// The first step of a lossy rule.
#[derive(Clone, Debug, PartialEq)]
pub struct LossyStep {
    pub method: Method,
    /// A value that neither changes nor appears.
    pub sentinel: Option<f64>,
}

impl Rule {
    pub fn is_lossy(&self) -> bool {
        self.lossy.is_some()
    }

    /// The precision that the rule rounds to, if its first step is `round`.
    pub fn rounding(&self) -> Option<Precision> {
        if let Method::Round(precision) = self.lossy.as_ref()?.method { Some(precision) } else { None }
    }

    pub fn matches_all(&self) -> bool {
        matches!(self.pattern.pattern_chars(), ['*'] | ['/', '*'] | ['*', '/', '*'])
    }

    /// Whether the pattern spells out a dataset's own name, in whatever group.
    pub fn names_one(&self) -> bool {
        !self.pattern.pattern_chars().iter().rev().take_while(|c| **c != '/').any(|c| matches!(c, '*' | '?'))
    }

    pub fn matches(&self, path: &str) -> bool {
        self.pattern.matches(path) || self.pattern.matches(&netcdf_path(path))
    }
}

/// A dataset's path as netCDF shows it. A variable that only shares its name with a dimension is stored under another
/// name.
pub fn netcdf_path(path: &str) -> String {
    path.replace("/_nc4_non_coord_", "/")
}

/// Parses a list of rules. One bad rule voids them all, or a later lossy rule could take the datasets that the bad one
/// was meant to spare.
pub fn parse(value: &str) -> Parsed<Vec<Rule>> {
    let texts: Vec<_> = value.split([';', '\n', '\r']).map(|text| text.trim().trim_start_matches('\u{feff}')).collect();
    let texts: Vec<_> = texts.into_iter().filter(|text| !text.is_empty()).collect();
    if texts.len() > MAX_RULES || texts.iter().any(|text| text.len() > MAX_RULE_BYTES) {
        return Err("at most 256 rules, of up to 1,024 bytes each");
    }
    texts.into_iter().map(rule).collect()
}

fn rule(text: &str) -> Parsed<Rule> {
    let (pattern, filters) = text.split_once('=').ok_or(FORM)?;
    let (pattern, filters) = (pattern.trim(), filters.trim().to_ascii_lowercase());
    // Without a pattern, the first = is that of the step's option.
    let lacks_pattern = pattern.to_ascii_lowercase().split_once(':').is_some_and(|(name, key)| {
        lossy_form(name.trim()).is_some() && matches!(key.trim(), "abs" | "bits" | "digits")
    });
    if pattern.is_empty() || lacks_pattern {
        return Err(FORM);
    }
    let (lossy, filters) = match filters.as_str() {
        "keep" => (None, None),
        "none" => (None, Some(Vec::new())),
        _ => steps(&filters).map(|(lossy, filters)| (lossy, Some(filters)))?,
    };
    let ids: Vec<_> = filters.iter().flatten().map(|filter| filter.id).collect();
    // HDF5 would fill in the parameters of only the first of two.
    if ids.len() > MAX_FILTERS || (1..ids.len()).any(|i| ids[..i].contains(&ids[i])) {
        return Err("at most 8 filters in a rule, each of them once");
    }
    // Bitshuffle fails on anything but whole elements.
    if ids.iter().skip_while(|id| **id == id::SHUFFLE).skip(1).any(|id| *id == id::BITSHUFFLE) {
        return Err("bitshuffle before any other filter");
    }
    let anywhere = if pattern.starts_with(['/', '*']) { "" } else { "*/" };
    Ok(Rule { text: text.into(), pattern: WildMatch::new(&format!("{anywhere}{pattern}")), filters, lossy })
}

/// Parses the steps of a rule. Only the first can be lossy.
fn steps(text: &str) -> Parsed<(Option<LossyStep>, Vec<FilterSpec>)> {
    let mut steps = split_filters(text);
    let (name, options) = name_and_options(steps[0]);
    let (mut lossy, mut filters) = (None, Vec::new());
    if let Some(form) = lossy_form(name) {
        let (step, filter) = lossy_step(name, &options).ok_or(form)?;
        steps.remove(0);
        if filter.is_none() && steps.is_empty() {
            // A deeper search finds little more in rounded values.
            steps = vec!["shuffle", "deflate:1"];
        }
        (lossy, filters) = (Some(step), filter.into_iter().collect());
    }
    for step in steps {
        filters.push(filter(step)?);
    }
    match lossy.as_ref().map(|step| step.method) {
        // With a compressor after it, a chunk could keep its size when it came to skip the filter, and so its old mask.
        Some(Method::Checked(_)) if filters[1..].iter().any(|filter| filter.id != id::FLETCHER32) => Err(CHECKED),
        Some(Method::Round(_)) if filters.iter().all(|filter| matches!(filter.id, id::SHUFFLE | id::FLETCHER32)) => {
            Err("round alone, or a filter after it that compresses: round:bits=9+shuffle+zstd")
        }
        _ => Ok((lossy, filters)),
    }
}

fn name_and_options(step: &str) -> (&str, Vec<&str>) {
    let (name, rest) = step.split_once(':').unwrap_or((step, ""));
    (name.trim(), rest.split([':', ',']).map(str::trim).filter(|option| !option.is_empty()).collect())
}

/// How the lossy step of this name is to be written; none for any other name.
fn lossy_form(name: &str) -> Option<&'static str> {
    match id::parse(name) {
        Some(id::FZ) => Some(FZ),
        Some(id::ZFP | id::SZ3) => Some(CHECKED),
        _ => (name == "round").then_some(ROUND),
    }
}

/// Splits a rule's filters at each `+` that is not part of a number.
fn split_filters(text: &str) -> Vec<&str> {
    let (mut filters, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices('+') {
        if !text[at + 1..].starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            filters.push(&text[start..at]);
            start = at + 1;
        }
    }
    filters.push(&text[start..]);
    filters
}

fn filter(text: &str) -> Parsed<FilterSpec> {
    let (name, options) = name_and_options(text);
    if let Some(form) = lossy_form(name) {
        return Err(form);
    }
    let id = match name {
        "gzip" | "zlib" => id::DEFLATE,
        name => id::parse(name).ok_or(FILTERS)?,
    };
    let parameters = match (id, &options[..]) {
        (id::SHUFFLE | id::FLETCHER32 | id::LZF, []) => Vec::new(),
        (id::LZ4, []) => vec![0],
        (id::SHUFFLE | id::FLETCHER32 | id::LZF | id::LZ4, _) => {
            return Err("shuffle, fletcher32, lzf and lz4 no options");
        }
        (id::DEFLATE, _) => vec![level(&options, 0..=9, 4).ok_or("deflate a level from 0 to 9: deflate:4")?],
        (id::ZSTD, _) => vec![level(&options, 1..=22, 3).ok_or("zstd a level from 1 to 22: zstd:3")?],
        (id::BZIP2, _) => vec![level(&options, 1..=9, 9).ok_or("bzip2 a level from 1 to 9: bzip2:9")?],
        (id::BITSHUFFLE, _) => {
            bitshuffle(&options).ok_or("bitshuffle:lz4, or bitshuffle:zstd:3 with a level up to 22")?
        }
        (id::BLOSC, _) => {
            blosc(&options).ok_or("blosc lz4, lz4hc, blosclz, zlib or zstd, and a level up to 9: blosc:zstd:5")?
        }
        _ => return Err(FILTERS),
    };
    // LZF and Blosc fail on data that does not compress.
    Ok(FilterSpec::new(id, matches!(id, id::DEFLATE | id::SHUFFLE | id::LZF | id::BLOSC), parameters))
}

fn level(options: &[&str], range: RangeInclusive<u32>, default: u32) -> Option<u32> {
    match options {
        [] => Some(default),
        [level] => level.trim_start_matches("level=").parse().ok().filter(|level| range.contains(level)),
        _ => None,
    }
}

fn bitshuffle(options: &[&str]) -> Option<Vec<u32>> {
    match options {
        [] | ["lz4"] => Some(vec![0, 2]),
        ["zstd", rest @ ..] => Some(vec![0, 3, level(rest, 1..=22, 3)?]),
        _ => None,
    }
}

fn blosc(options: &[&str]) -> Option<Vec<u32>> {
    const CODECS: [(&str, u32); 5] = [("blosclz", 0), ("lz4", 1), ("lz4hc", 2), ("zlib", 4), ("zstd", 5)];
    let (name, rest) = options.split_first().unwrap_or((&"lz4", &[]));
    Some(vec![0, 0, 0, 0, level(rest, 1..=9, 5)?, 1, CODECS.iter().find(|(known, _)| known == name)?.1])
}

/// Parses a lossy step, and makes its filter if it has one.
fn lossy_step(name: &str, options: &[&str]) -> Option<(LossyStep, Option<FilterSpec>)> {
    // Fortran writes 1d-3.
    let number = |text: &str| text.replace('d', "e").parse::<f64>().ok();
    let count = |text: &str, most| text.parse().ok().filter(|count| (1..=most).contains(count));
    let (mut precision, mut zstd, mut sentinel) = (None, None, None);
    for option in options {
        let (key, value) = option.split_once('=').unwrap_or((option, "on"));
        let repeated = match (key.trim(), value.trim()) {
            ("abs", value) => {
                let bound = number(value).filter(|bound| bound.is_finite() && *bound > 0.0)?;
                precision.replace(Precision::Absolute(bound)).is_some()
            }
            ("bits", value) => precision.replace(Precision::Bits(count(value, 52)?)).is_some(),
            ("digits", value) => precision.replace(Precision::Digits(count(value, 15)?)).is_some(),
            ("sentinel", value) => sentinel.replace(number(value)?).is_some(),
            ("zstd", value) => zstd.replace(super::switch(value).map(u32::from).or(value.parse()).ok()?).is_some(),
            _ => return None,
        };
        if repeated {
            return None;
        }
    }
    let halves = |bound: f64| [bound.to_bits() as u32, (bound.to_bits() >> 32) as u32];
    let (method, filter) = match (id::parse(name), precision?, zstd) {
        (None, precision, None) => (Method::Round(precision), None),
        (Some(id::FZ), Precision::Absolute(bound), _) => {
            let words = fz::Options::new(bound, zstd.unwrap_or(0), sentinel).ok()?.keeping_extremes().words();
            (Method::Fz(bound), Some(FilterSpec::new(id::FZ, false, words.into())))
        }
        (Some(id), Precision::Absolute(bound), None) => {
            // SZ3's errors can be as large as its bound, and the check wants them smaller.
            let ([low, high], [less_low, less_high]) = (halves(bound), halves(bound * (1.0 - 1.0 / 1024.0)));
            // These are ZFP's accuracy mode and SZ3's absolute mode. A chunk that fails the check skips the filter.
            let words = match id {
                id::ZFP => vec![3, 0, low, high, 0, 0],
                _ => vec![0, less_high, less_low, 0, 0, 0, 0, 0, 0],
            };
            (Method::Checked(bound), Some(FilterSpec::new(id, true, words)))
        }
        _ => return None,
    };
    Some((LossyStep { method, sentinel: sentinel.filter(|sentinel| !sentinel.is_nan()) }, filter))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filters(text: &str) -> Vec<(u32, Vec<u32>)> {
        parse(text)
            .unwrap()
            .remove(0)
            .filters
            .unwrap()
            .into_iter()
            .map(|filter| (filter.id, filter.parameters))
            .collect()
    }

    #[test]
    fn filters_are_read_as_people_write_them() {
        for text in ["/*=shuffle+zstd:3", " /* = Shuffle + ZSTD ;\r\n", "\u{feff}*=shuffle+zstd:level=3"] {
            assert_eq!(filters(text), [(id::SHUFFLE, vec![]), (id::ZSTD, vec![3])], "{text}");
        }
        let expected = fz::Options::new(0.01, 1, Some(1e20)).unwrap().words();
        for text in ["x=fz:abs=0.01,zstd,sentinel=1e+20+gzip", "x=FZ: sentinel = +1D20 :zstd=true:abs=.1e-1+zlib:4"] {
            assert_eq!(filters(text), [(id::FZ, expected.into()), (id::DEFLATE, vec![4])], "{text}");
        }
    }

    #[test]
    fn rounding_alone_is_followed_by_shuffle_and_deflate() {
        let rounding = |text: &str| parse(text).unwrap()[0].rounding();
        assert_eq!(rounding("x=round:abs=1d-2"), Some(Precision::Absolute(0.01)));
        assert_eq!(rounding(" x = Round : Bits = 9 + ZSTD\r\n"), Some(Precision::Bits(9)));
        assert_eq!(rounding("x=round:sentinel=-999,digits=3"), Some(Precision::Digits(3)));
        assert_eq!(filters("x=round:abs=1e+1"), [(id::SHUFFLE, vec![]), (id::DEFLATE, vec![1])]);
        assert_eq!(filters("x=round:bits=9+zstd"), [(id::ZSTD, vec![3])]);
    }

    #[test]
    fn a_lossy_step_comes_first_and_has_one_bound() {
        let options =
            ["", ":abs=0", ":abs=inf", ":bits=0", ":bits=53", ":bits=9.5", ":digits=16", ":abs=1,bits=9", ":9"];
        for text in options.map(|options| format!("x=round{options}")) {
            assert_eq!(parse(&text).err(), Some(ROUND), "{text}");
        }
        for (text, expected) in [
            ("x=shuffle+round:bits=9", ROUND),
            ("x=round:abs=1,zstd", ROUND),
            ("x=round:abs=1+fz:abs=1", FZ),
            ("x=round:abs=1+none", FILTERS),
            ("x=zfp:bits=9", CHECKED),
            ("x=deflate+sz3:abs=1", CHECKED),
            ("x=zfp:abs=1+deflate", CHECKED),
            ("Round:Bits=9", FORM),
        ] {
            assert_eq!(parse(text).err(), Some(expected), "{text}");
        }
        assert!(parse("x=round:bits=9+shuffle").is_err());
    }

    #[test]
    fn one_mistake_voids_every_rule() {
        let bounds = ["", ":abs", ":abs=0", ":abs=-1", ":abs=inf", ":abs=nan", ":abs=0,01", ":abs=1,5", ":rel=0.1"];
        let options = [":abs=1,abs=2", ":abs=1,zstd=23", ":abs=1,sentinel=x"];
        let others = ["zstd", "=zstd", "x=", "x=zfp", "x=zstd+", "x=zstd:0", "x=gzip:10", "x=lz4:1", "fz:abs=1"];
        let orders = ["x=shuffle+fz:abs=1", "x=keep+zstd", "x=shuffle+shuffle", "x=zstd,y=lz4", "x=zstd+bitshuffle"];
        let fz = bounds.iter().chain(&options).map(|options| format!("x=fz{options}"));
        for text in fz.chain(others.into_iter().chain(orders).map(String::from)) {
            assert!(parse(&format!("/a=zstd;{text}")).is_err(), "{text}");
        }
        assert!(parse(&"x=keep;".repeat(MAX_RULES + 1)).is_err());
    }

    #[test]
    fn a_pattern_without_a_slash_in_front_matches_in_any_group() {
        let matched = |pattern: &str| {
            let rule = parse(&format!("{pattern}=keep")).unwrap().remove(0);
            ["/temp", "/temp2/x", "/g/temp", "/attempt", "/Temp"].map(|path| u8::from(rule.matches(path)))
        };
        assert_eq!(matched("/temp"), [1, 0, 0, 0, 0]);
        assert_eq!(matched("/temp*"), [1, 1, 0, 0, 0]);
        assert_eq!(matched("t?mp"), [1, 0, 1, 0, 0]);
        assert_eq!(matched("/*"), [1; 5]);
    }

    #[test]
    fn a_rule_names_a_dataset_if_the_last_part_of_its_pattern_has_no_wildcard() {
        let names_one = |pattern: &str| parse(&format!("{pattern}=keep")).unwrap()[0].names_one();
        assert_eq!(["lat", "/g/lat", "/*/lat"].map(names_one), [true; 3]);
        assert_eq!(["*", "/*", "la?", "/g/l*", "*lat"].map(names_one), [false; 5]);
    }
}
