//! Estimates the datasets that the budget left out, from sampled datasets like them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use super::finding::Finding;
use super::messages::{Storage, Trial};
use super::patterns;

/// A digest of what some datasets have in common.
type Kind = u64;

fn digest(value: impl Hash) -> Kind {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What datasets have in common if they have one type and the same filters, and are of about one size.
fn distant(finding: &Finding) -> Kind {
    let (dataset, layout) = (&finding.dataset, &finding.dataset.layout);
    let filters: Vec<_> = layout.filters().iter().map(|filter| (filter.id, &filter.parameters)).collect();
    let sizes = [dataset.stored, layout.raw_bytes()].map(|bytes| bytes.max(1).ilog2());
    digest((&dataset.type_name, matches!(layout.storage, Storage::Contiguous), filters, sizes))
}

/// What datasets have in common if their own names are alike too, apart from digits.
pub fn close(finding: &Finding) -> Kind {
    digest((distant(finding), patterns::numbered(patterns::last_name(finding.path()))))
}

/// Gives each dataset that could have been sampled, and was not, the trials of its nearest kin.
pub fn estimate(findings: &mut [Finding]) {
    let (close, distant): (fn(&Finding) -> Kind, _) = (close, distant);
    // Only kin with the same bound have trials of a dataset's lossy candidates.
    for (kind_of, shares_bound) in [(close, true), (close, false), (distant, true), (distant, false)] {
        let key = |finding: &Finding| {
            digest((kind_of(finding), finding.candidates.last().filter(|_| shares_bound).map(|last| &last.text)))
        };
        let mut sampled: HashMap<Kind, Vec<&Finding>> = HashMap::new();
        for finding in findings.iter().filter(|finding| finding.sampled > 0) {
            sampled.entry(key(finding)).or_default().push(finding);
        }
        let means: HashMap<_, _> = sampled.into_iter().map(|(kind, members)| (kind, mean(&members))).collect();
        for finding in findings.iter_mut().filter(|it| it.sampled == 0 && it.trials.is_empty() && it.can_be_sampled()) {
            if let Some(trials) = means.get(&key(finding)) {
                finding.trials = trials.clone();
            }
        }
    }
}

/// The mean of some datasets' trials. A candidate that made any of the datasets larger is not trusted with the rest.
fn mean(members: &[&Finding]) -> Rc<[Trial]> {
    let stored: f64 = members.iter().map(|member| member.dataset.stored as f64).sum();
    let of_candidate = |candidate| {
        let mut mean = Trial { share: 0.0, ..members[0].trial(candidate)?.clone() };
        for member in members {
            let trial = member.trial(candidate).filter(|trial| trial.share < 1.0)?;
            mean.share += trial.share * member.dataset.stored as f64 / stored;
        }
        Some(mean)
    };
    members[0].candidates.iter().filter_map(of_candidate).collect()
}
