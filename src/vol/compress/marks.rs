//! Warns when a lossy rule moves a value to which netCDF's conventions give a meaning. HDF5 knows nothing of these
//! attributes, and they are written after the dataset is created, too late to become its parameters.

use std::ffi::CStr;

use parking_lot::Mutex;

use super::Record;
use crate::codec::{fz, id};
use crate::float_mode::in_default_mode;
use crate::host::{Call, Handle};

/// After this many, the user knows.
const MAX_WARNINGS: usize = 16;

/// Whether an attribute's element at this position is harmed by becoming the second number.
type Harms = fn(usize, f64, f64) -> bool;

const MOVES: Harms = |_, mark, moved| (mark - moved).abs() > 0.0;
const ATTRIBUTES: [(&CStr, Harms); 5] = [
    (c"_FillValue", MOVES),
    (c"missing_value", MOVES),
    (c"valid_min", |_, least, moved| moved < least),
    (c"valid_max", |_, most, moved| moved > most),
    (c"valid_range", |position, limit, moved| if position == 0 { moved < limit } else { moved > limit }),
];

/// For when the program closes a dataset.
pub fn check(call: &Call, dataset: Handle) -> Option<()> {
    static TOLD: Mutex<Vec<(String, &CStr, u64)>> = Mutex::new(Vec::new());
    let Record { rule, .. } = Record::in_force(call, dataset).filter(|record| record.given.first() == Some(&id::FZ))?;
    let parameters = fz::parse(&call.creation(dataset).ok()?.filters().ok()?.into_iter().next()?.parameters?).ok()?;
    for (name, harms) in ATTRIBUTES {
        let Ok(bytes) = call.attribute(dataset, name) else { continue };
        let harmed = in_default_mode(|| {
            let mut changes = parameters.preview(&bytes).enumerate();
            let (_, (value, moved)) = changes.find(|(position, (value, moved))| harms(*position, *value, *moved))?;
            Some((value.to_bits(), format!("{value:?} to {moved:?}"), format!("{value:?}")))
        });
        let (Some((bits, change, value)), mut told) = (harmed, TOLD.try_lock()?) else { continue };
        if told.len() < MAX_WARNINGS && !told.contains(&(rule.clone(), name, bits)) {
            told.push((rule.clone(), name, bits));
            let (path, name) = (call.dataset_name(dataset), name.to_string_lossy());
            let notice = format!(
                "H5JET_COMPRESS rule {rule} moves the {name} of {path} from {change}, so readers will mask the wrong \
                 values; add ,sentinel={value} to the rule, or put {path}=keep first"
            );
            crate::log::warn(&notice);
            crate::report::notice(&notice);
        }
    }
    Some(())
}
