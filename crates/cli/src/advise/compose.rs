//! Chooses a short list of rules that saves nearly all that can be saved, and harms no dataset.
//!
//! A list is built from its last rule to its first: a lossless rule for `/*` or none, then rules for families of paths,
//! and then rules for single paths, which also spare whatever the later rules would harm. Each choice of last rule is
//! tried. What a pattern matches is always asked of the connector's own parser.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use h5jet::runtime::settings::rules::{self, Rule, netcdf_path};

use super::candidates::Candidate;
use super::finding::{Finding, LEAST_GAIN};
use super::patterns;

const MAX_RULES: usize = 256;
/// The most patterns of each sort that are weighed.
const MAX_PROPOSALS: usize = 2 * MAX_RULES;
/// The fewest paths that get a wildcard, and that get a lossy one, which is more to fear in files not yet written.
const FAMILY: usize = 3;
const LOSSY_FAMILY: usize = 8;
/// The most paths of a family that earlier rules may have to spare: one in this many, up to this many.
const SPARED_EVERY: usize = 8;
const MOST_SPARED: usize = 32;
/// The share of the lossless size that losing precision must save.
const LEAST_LOSSY_GAIN: f64 = 0.1;
/// What a rule must save to be worth its place: these bytes, and this share of all that can be saved.
const LEAST_BYTES: u64 = 1024;
const LEAST_SHARE: f64 = 0.001;
/// The share of the saving that is given up for a shorter list.
const BREVITY: f64 = 0.02;

/// The rules that are advised.
#[derive(Default)]
pub struct Rules {
    /// The rules, as `--compress` takes them; empty if none is worth having.
    pub text: String,
    /// For each finding, the filters of the first rule that matches it.
    pub filters: Vec<Option<String>>,
    /// Whether more could have been saved with more rules than there may be.
    pub is_cut_short: bool,
}

/// A path, and the datasets that have it in any file.
struct Target<'a> {
    path: &'a str,
    findings: Vec<&'a Finding>,
    now: u64,
}

/// A rule, and the positions of the targets that it matches.
#[derive(Clone)]
struct Proposal<'a> {
    pattern: String,
    candidate: &'a Candidate,
    reach: Rc<[usize]>,
}

/// A list of rules, last rule first.
#[derive(Clone)]
struct Draft<'a> {
    rules: Vec<Proposal<'a>>,
    /// For each target, the rule that it meets first.
    deciders: Vec<Option<usize>>,
    /// For each target, its size under that rule, or none if the rule may not have it.
    sizes: Vec<Option<u64>>,
    is_cut_short: bool,
}

struct Composer<'a> {
    /// The targets, in order of their paths.
    targets: Vec<Target<'a>>,
    /// The targets that a pattern can also match by the name that netCDF shows.
    renamed: Vec<usize>,
    keep: &'a Candidate,
}

/// The rules that the files were written under, the widest last.
pub fn earlier_rules(findings: &[Finding]) -> Vec<Rule> {
    let texts: BTreeSet<_> = findings.iter().filter_map(|finding| finding.dataset.earlier_rule.as_deref()).collect();
    let mut earlier: Vec<_> = texts.into_iter().filter_map(|text| rules::parse(text).ok()?.pop()).collect();
    earlier.sort_by_key(|rule| (rule.matches_all(), !rule.names_one()));
    earlier
}

/// The earlier rules that the advice must repeat, as it starts from their result. A lossy one is left to the user, since
/// no file records the `keep` rules that came before it.
fn carried(findings: &[Finding]) -> impl Iterator<Item = String> {
    let mut files = findings.chunk_by(|a, b| a.file == b.file);
    let is_of_all = files.all(|file| file.iter().any(|finding| finding.dataset.earlier_rule.is_some()));
    earlier_rules(findings).into_iter().filter(move |rule| is_of_all && !rule.is_lossy()).map(|rule| rule.text)
}

pub fn compose(findings: &[Finding]) -> Rules {
    let keep = Candidate::keep();
    let composer = Composer::new(findings, &keep);
    let draft = composer.best_draft(findings.first().map_or(&[], |first| &first.candidates));
    // To the connector, `keep` means as the program asks, and not as an earlier rule left it.
    let earlier_filters = |rule: &Proposal| {
        let spared = rule.reach.iter().flat_map(|at| &composer.targets[*at].findings);
        let mut earlier = spared.filter_map(|it| rules::parse(it.dataset.earlier_rule.as_ref()?).ok()?.pop());
        Some(earlier.find(|earlier| !earlier.is_lossy())?.text.split_once('=')?.1.trim().to_owned())
    };
    let text = |rule: &Proposal| {
        let earlier = if rule.candidate.rule.filters.is_none() { earlier_filters(rule) } else { None };
        format!("{}={}", rule.pattern, earlier.as_ref().unwrap_or(&rule.candidate.text))
    };
    let mut texts: Vec<_> = draft.used().map(text).collect();
    if !texts.is_empty() {
        let carried: Vec<_> = carried(findings).filter(|rule| !texts.contains(rule)).collect();
        texts.extend(carried.into_iter().take(MAX_RULES.saturating_sub(texts.len())));
    }
    let filters = |finding: &Finding| {
        let target = composer.targets.binary_search_by_key(&finding.path(), |target| target.path).ok()?;
        Some(draft.rules[draft.deciders[target]?].candidate.text.clone())
    };
    Rules { text: texts.join(";"), filters: findings.iter().map(filters).collect(), is_cut_short: draft.is_cut_short }
}

impl Target<'_> {
    fn size_under(&self, candidate: &Candidate) -> Option<u64> {
        self.findings.iter().map(|finding| finding.size_under(candidate)).sum()
    }
}

impl<'a> Draft<'a> {
    /// The rules that decide something, first rule first.
    fn used(&self) -> impl Iterator<Item = &Proposal<'a>> {
        let is_used =
            |(number, rule): &(usize, &Proposal)| rule.reach.iter().any(|at| self.deciders[*at] == Some(*number));
        self.rules.iter().enumerate().rev().filter(is_used).map(|(_, rule)| rule)
    }

    /// The size of all the targets, or none if a rule harms one.
    fn total(&self) -> Option<u64> {
        self.sizes.iter().copied().sum()
    }
}

impl<'a> Composer<'a> {
    fn new(findings: &'a [Finding], keep: &'a Candidate) -> Composer<'a> {
        let mut by_path: BTreeMap<&str, Vec<&Finding>> = BTreeMap::new();
        for finding in findings {
            for path in &finding.dataset.paths {
                by_path.entry(path).or_default().push(finding);
            }
        }
        let target = |(path, findings): (_, Vec<&'a Finding>)| Target {
            path,
            now: findings.iter().map(|finding| finding.dataset.stored).sum(),
            findings,
        };
        let targets: Vec<_> = by_path.into_iter().map(target).collect();
        let renamed = (0..targets.len()).filter(|at| netcdf_path(targets[*at].path) != targets[*at].path).collect();
        Composer { targets, renamed, keep }
    }

    /// The targets that a pattern matches.
    fn reach(&self, pattern: &str) -> Rc<[usize]> {
        let (rules, prefix) = (rules::parse(&format!("{pattern}=keep")).unwrap_or_default(), patterns::prefix(pattern));
        let first = self.targets.partition_point(|target| target.path < prefix);
        let end = first + self.targets[first..].partition_point(|target| target.path.starts_with(prefix));
        let others = self.renamed.iter().copied().filter(|at| !(first..end).contains(at));
        (first..end).chain(others).filter(|at| rules.iter().any(|rule| rule.matches(self.targets[*at].path))).collect()
    }

    /// The best candidate for some targets together, and their size under it. Up to `spared` of them may be ones that
    /// the candidate cannot have. A candidate must be clearly smaller than those before it, so that the advice does not
    /// rest on timings or on chance.
    fn choose(&self, reach: &[usize], may_lose: bool, spared: usize) -> (&'a Candidate, u64) {
        let targets = || reach.iter().map(|at| &self.targets[*at]);
        let mut best = (self.keep, targets().map(|target| target.now).sum());
        let firsts = targets().take(spared + 1).map(|target| target.findings[0]);
        let Some(model) = firsts.max_by_key(|finding| finding.candidates.len()) else { return best };
        for candidate in model.candidates.iter().filter(|candidate| may_lose || !candidate.rule.is_lossy()) {
            let (mut size, mut refused) = (0, 0);
            for target in targets() {
                let own = target.size_under(candidate);
                (size, refused) = (size + own.unwrap_or(target.now), refused + usize::from(own.is_none()));
            }
            let margin =
                if candidate.rule.is_lossy() && !best.0.rule.is_lossy() { LEAST_LOSSY_GAIN } else { LEAST_GAIN };
            let least = if best.0.rule.filters.is_some() { LEAST_BYTES } else { 1 };
            if refused <= spared && size + least.max((best.1 as f64 * margin) as u64) <= best.1 {
                best = (candidate, size);
            }
        }
        best
    }

    /// Proposes a rule for each of the largest families of paths that `pattern_of` makes.
    fn families(&self, pattern_of: fn(&str) -> String, may_lose: bool) -> Vec<Proposal<'a>> {
        let mut families: HashMap<String, (usize, u64)> = HashMap::new();
        for target in &self.targets {
            let (members, bytes) = families.entry(pattern_of(target.path)).or_default();
            (*members, *bytes) = (*members + 1, *bytes + target.now);
        }
        let large = families.into_iter().filter(|(_, (members, _))| *members >= FAMILY);
        let mut largest: Vec<_> = large.map(|(pattern, (members, bytes))| (Reverse(bytes), pattern, members)).collect();
        largest.sort_unstable();
        let propose = |(_, pattern, members): (_, String, usize)| {
            let reach = self.reach(&pattern);
            let spared = MOST_SPARED.min(members / SPARED_EVERY);
            let (candidate, _) = self.choose(&reach, may_lose && members >= LOSSY_FAMILY, spared);
            Proposal { pattern, candidate, reach }
        };
        largest.into_iter().take(MAX_RULES / 2).map(propose).collect()
    }

    fn single(&self, target: usize) -> Proposal<'a> {
        let pattern = patterns::exact(self.targets[target].path);
        let reach = self.reach(&pattern);
        Proposal { pattern, candidate: self.choose(&reach, true, 0).0, reach }
    }

    /// Puts a rule before a draft's others.
    fn put_first(&self, draft: &mut Draft<'a>, rule: Proposal<'a>) {
        for at in rule.reach.iter().copied() {
            draft.deciders[at] = Some(draft.rules.len());
            draft.sizes[at] = self.targets[at].size_under(rule.candidate);
        }
        draft.rules.push(rule);
    }

    /// Puts a rule before a draft's others if that undoes more harm than it does, or saves `least` bytes.
    fn offer(&self, draft: &mut Draft<'a>, rule: &Proposal<'a>, least: u64) {
        let tally = |size_of: &dyn Fn(usize) -> Option<u64>| {
            let sizes = rule.reach.iter().map(|at| size_of(*at).map_or((self.targets[*at].now, 1), |size| (size, 0)));
            sizes.fold((0, 0), |(bytes, harmed), (size, is_harmed)| (bytes + size, harmed + is_harmed))
        };
        let (before, harmed_before) = tally(&|at| draft.sizes[at]);
        let (after, harmed) = tally(&|at| self.targets[at].size_under(rule.candidate));
        let saves = after + least.max((before as f64 * LEAST_GAIN) as u64) <= before;
        if saves || harmed < harmed_before {
            if draft.rules.len() < MAX_RULES { self.put_first(draft, rule.clone()) } else { draft.is_cut_short = true }
        }
    }

    /// Completes a draft with rules for families, and then for single paths. `ideals` has each target's smallest size.
    fn complete(&self, mut draft: Draft<'a>, families: &[Proposal<'a>], ideals: &[u64], least: u64) -> Draft<'a> {
        for family in families {
            self.offer(&mut draft, family, least);
        }
        let need = |at: usize| draft.sizes[at].map_or(u64::MAX, |size| size.saturating_sub(ideals[at]));
        let mut needy: Vec<_> = (0..self.targets.len()).filter(|at| need(*at) >= least).collect();
        needy.sort_by_key(|at| Reverse(need(*at)));
        for target in needy.into_iter().take(MAX_PROPOSALS) {
            self.offer(&mut draft, &self.single(target), least);
        }
        draft
    }

    /// The shortest draft of those that save about the most. The last rule may be any lossless one of `candidates`.
    fn best_draft(&self, candidates: &'a [Candidate]) -> Draft<'a> {
        let (count, now) = (self.targets.len(), self.targets.iter().map(|target| target.now).sum::<u64>());
        let ideals: Vec<_> = (0..count).map(|target| self.choose(&[target], true, 0).1).collect();
        let least = LEAST_BYTES.max(((now - ideals.iter().sum::<u64>()) as f64 * LEAST_SHARE) as u64);
        let families = [self.families(patterns::in_any_group, false), self.families(patterns::numbered, true)].concat();
        let sizes = self.targets.iter().map(|target| Some(target.now)).collect();
        let empty = Draft { rules: Vec::new(), deciders: vec![None; count], sizes, is_cut_short: false };
        let everything: Rc<[usize]> = (0..count).collect();

        let mut starts = Vec::new();
        for candidate in candidates.iter().filter(|candidate| !candidate.rule.is_lossy()) {
            starts.push(Some(Proposal { pattern: "/*".into(), candidate, reach: everything.clone() }));
        }
        starts.push(None);
        let draft = |last: &Option<Proposal<'a>>, families| {
            let mut draft = empty.clone();
            if let Some(last) = last {
                self.put_first(&mut draft, last.clone());
            }
            self.complete(draft, families, &ideals, least)
        };
        // The draft of single paths alone harms nothing, so there is always one to take.
        let plans = starts.iter().flat_map(|last| [(last, &[][..]), (last, &families[..])]);
        let score = |(last, families)| {
            let draft = draft(last, families);
            Some((draft.used().count(), draft.total()?, (last, families)))
        };
        let scores: Vec<_> = plans.filter_map(score).collect();
        let smallest = scores.iter().map(|(_, total, _)| *total).min().unwrap_or(now);
        let enough = smallest + LEAST_BYTES.max(((now - smallest) as f64 * BREVITY) as u64);
        let good = scores.into_iter().filter(|(_, total, _)| *total <= enough);
        match good.min_by_key(|(rules, ..)| *rules) {
            Some((.., (last, families))) => draft(last, families),
            None => empty,
        }
    }
}
