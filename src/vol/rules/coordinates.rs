//! Tells coordinates, bounds, times and indices from data. A lossy rule changes those only if it names them.
//!
//! A dataset is created before its attributes, so at that point there is only its name and shape to go by. One that its
//! attributes give away later has the filter, but is stored exactly.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};

use crate::config::rules::netcdf_path;
use crate::host::{Call, Handle};

/// A dataset is spared if its name has one of these as a word.
const WORDS: &str = "lat lats latitude latitudes lon lons longitude longitudes xlat xlong tlat tlon tlong ulat ulon ulong \
                     rlat rlon clat clon glat glon geolat geolon time times xtime timestamp timestamps date dates datetime \
                     epoch jd mjd utc bnd bnds bounds vertices edges index indices indexes idx indptr id ids axis coord \
                     coords coordinate coordinates xc yc zc easting northing";
/// So is one in a group with one of these names.
const GROUPS: [&str; 3] = ["axes", "coordinates", "coords"];
/// Only a coordinate has one of these attributes, in the CF conventions and Unidata's.
const OWN_ATTRIBUTES: [&CStr; 5] = [c"axis", c"bounds", c"climatology", c"calendar", c"_CoordinateAxisType"];
/// With these, a dataset lists the names of its coordinates or bounds.
const LISTS: [&str; 4] = ["coordinates", "bounds", "climatology", "formula_terms"];
const MAX_LISTED: usize = 4096;

static LISTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Splits at anything but a letter, and before a capital that follows a small letter.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for letter in name.chars() {
        spaced.extend((previous.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
        previous = letter;
    }
    spaced.to_lowercase().split_whitespace().map(String::from).collect()
}

pub fn is_named_as_one(path: &str) -> bool {
    let path = netcdf_path(path);
    let (groups, name) = path.rsplit_once('/').unwrap_or(("", &path));
    words(name).iter().any(|word| WORDS.split(' ').any(|known| known == word))
        || name.eq_ignore_ascii_case("long")
        || groups.split('/').any(|group| GROUPS.iter().any(|known| known.eq_ignore_ascii_case(group)))
        || LISTED.lock().unwrap_or_else(PoisonError::into_inner).contains(name)
}

/// The bounds of a coordinate are a list of pairs.
pub fn is_shaped_as_one(extent: &[u64]) -> bool {
    matches!(extent, [_, 2])
}

pub fn is_declared_as_one(call: &Call, dataset: Handle) -> bool {
    let text =
        |name| call.with_attribute(dataset, name, |it| call.attribute_text(it)).unwrap_or_default().to_lowercase();
    let (units, standard) = (text(c"units"), text(c"standard_name"));
    let direction = units.strip_prefix("degree").map(|rest| rest.trim_start_matches(['s', '_', ' ']));
    text(c"CLASS") == "dimension_scale"
        || OWN_ATTRIBUTES.iter().any(|name| call.with_attribute(dataset, name, |_| Ok(())).is_ok())
        || matches!(direction, Some("north" | "east" | "n" | "e"))
        || units.contains(" since ")
        || matches!(
            &*standard,
            "time" | "depth" | "height" | "altitude" | "forecast_period" | "forecast_reference_time"
        )
        || ["latitude", "longitude", "_coordinate"].iter().any(|end| standard.ends_with(end))
        || is_named_as_one(&call.dataset_name(dataset))
}

/// Takes in an attribute that the program has just written.
pub fn note(call: &Call, attribute: Handle) {
    if LISTS.contains(&&*call.attribute_name(attribute))
        && let Ok(text) = call.attribute_text(attribute)
    {
        let mut listed = LISTED.lock().unwrap_or_else(PoisonError::into_inner);
        let names = text.split([' ', ',']).filter_map(|path| path.rsplit('/').next()).filter(|name| !name.is_empty());
        let room = MAX_LISTED.saturating_sub(listed.len());
        listed.extend(names.take(room).map(String::from));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coordinates_are_known_by_whole_words_in_any_case() {
        for path in ["/lat", "/XLAT_U", "/g/time_bnds", "/validTime", "/axis1", "/_nc4_non_coord_lon", "/Coords/x"] {
            assert!(is_named_as_one(path), "{path}");
        }
        for path in ["/latent_heat", "/longwave", "/long_wave", "/humidity", "/time/temperature", "/t", "/x"] {
            assert!(!is_named_as_one(path), "{path}");
        }
    }
}
