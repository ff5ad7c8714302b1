//! The filters that are tried on a dataset.

use h5jet::runtime::settings::rules::{self, Rule};
use h5jet_core::codec::id;

/// The lossless candidates, with the more widely readable and the quicker ones first.
const BUILT_IN: [&str; 2] = ["shuffle+deflate", "deflate"];
const PLUGINS: [&str; 6] = ["shuffle+zstd", "zstd", "bitshuffle:lz4", "shuffle+lz4", "bitshuffle:zstd", "blosc:zstd:3"];
/// The plugin filters that those candidates need, and that the program's HDF5 must find by itself.
pub const PLUGIN_IDS: [u32; 4] = [id::ZSTD, id::BITSHUFFLE, id::LZ4, id::BLOSC];

/// The right-hand side of a rule.
pub struct Candidate {
    pub text: String,
    /// A rule that gives these filters to every dataset.
    pub rule: Rule,
}

/// How much a lossy candidate may lose.
#[derive(Clone, Copy)]
pub enum Loss {
    /// The largest absolute error.
    Absolute(f64),
    /// The bits of each mantissa that are kept.
    Bits(u32),
}

impl Candidate {
    pub fn parse(text: &str) -> Result<Candidate, String> {
        let rule = rules::parse(&format!("*={text}")).ok().and_then(|mut rules| rules.pop());
        Ok(Candidate { text: text.into(), rule: rule.ok_or(format!("{text} is not a list of filters"))? })
    }

    pub fn keep() -> Candidate {
        Candidate::parse("keep").expect("keep is part of the syntax")
    }

    pub fn readers(&self) -> String {
        readers(self.rule.filters.iter().flatten().map(|filter| filter.id))
    }
}

/// Who can read a dataset that has the filters with these ids.
pub fn readers(mut filters: impl Iterator<Item = u32>) -> String {
    match filters.find(|id| !id::is_built_in(*id) || *id == id::SZIP) {
        None => "any HDF5".into(),
        Some(id::SZIP) => "HDF5 with szip".into(),
        Some(id::FZ) => "h5jet's fz plugin".into(),
        Some(plugin) => format!("{} plugin", id::name(plugin)),
    }
}

/// Lists the candidates in order of preference. A loss that no rule can state adds none.
pub fn list(loss: Option<Loss>, has_plugins: bool) -> Vec<Candidate> {
    let mut texts: Vec<String> = BUILT_IN.map(String::from).into();
    if has_plugins {
        texts.extend(PLUGINS.map(String::from));
    }
    if let Some(loss) = loss {
        let round = rounding(loss);
        texts.push(round.clone());
        if has_plugins {
            texts.extend([format!("{round}+shuffle+zstd"), format!("{round}+bitshuffle:zstd")]);
        }
        if has_plugins && let Loss::Absolute(bound) = loss {
            texts.extend([fz(bound), format!("{},zstd", fz(bound))]);
        }
    }
    texts.iter().filter_map(|text| Candidate::parse(text).ok()).collect()
}

/// The `round` step for a loss. All the bounds that lead to the same power of two are written alike where they can be,
/// so that one rule can serve several datasets.
pub fn rounding(loss: Loss) -> String {
    match loss {
        Loss::Bits(bits) => format!("round:bits={bits}"),
        Loss::Absolute(bound) => {
            let half_step = f64::from_bits(bound.to_bits() & f64::INFINITY.to_bits());
            format!("round:abs={}", shortest_between(half_step, bound.min(half_step * 1.1)))
        }
    }
}

/// The FZ filter for a bound. Its steps are of any size, so little of the bound is given up.
pub fn fz(bound: f64) -> String {
    format!("fz:abs={}", shortest_between(bound * 0.97, bound))
}

/// Writes a number from `low` to `high` with as few digits as can be.
fn shortest_between(low: f64, high: f64) -> String {
    let middle = low / 2.0 + high / 2.0;
    let shortened = (0..17).filter_map(|decimals| format!("{middle:.decimals$e}").parse::<f64>().ok());
    let number = shortened.into_iter().find(|number| (low..=high).contains(number)).unwrap_or(high);
    if (1e-4..1e6).contains(&number) { format!("{number}") } else { format!("{number:e}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_bound_is_no_looser_and_keeps_its_power_of_two() {
        let mut random = fastrand::Rng::with_seed(1);
        let near_powers = (-900..900).map(|power| 2f64.powi(power)).flat_map(|it| [it.next_down(), it, it.next_up()]);
        for bound in near_powers.chain((0..10_000).map(|_| 10f64.powf(random.f64() * 60.0 - 30.0))) {
            let written = |text: String| text.split_once('=').unwrap().1.parse::<f64>().unwrap();
            let short = written(rounding(Loss::Absolute(bound)));
            assert!(short <= bound && short.to_bits() >> 52 == bound.to_bits() >> 52, "{bound:e} became {short:e}");
            assert!((bound * 0.97..=bound).contains(&written(fz(bound))), "{bound:e}");
        }
        assert_eq!(rounding(Loss::Absolute(0.313)), "round:abs=0.26");
        assert_eq!(rounding(Loss::Absolute(9.7)), "round:abs=8");
    }

    #[test]
    fn every_candidate_is_a_rule_and_only_plugins_need_plugins() {
        assert_eq!(list(Some(Loss::Absolute(0.01)), true).len(), BUILT_IN.len() + PLUGINS.len() + 5);
        assert!(list(Some(Loss::Bits(9)), false).iter().all(|candidate| candidate.readers() == "any HDF5"));
        assert!(list(None, true).iter().all(|candidate| !candidate.rule.is_lossy()));
    }
}
