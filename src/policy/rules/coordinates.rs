//! Tells coordinates, bounds, times and indices from data. A lossy rule changes such a dataset only if the rule names
//! it.
//!
//! A dataset is created before its attributes, so at that point there is only its name and shape to go by. A coordinate
//! that is known only later, from its attributes, has the filter, but is stored exactly.

use std::ffi::CStr;

use h5jet_hdf5::Handle;

use super::Rules;
use crate::policy::hdf5::Metadata;
use crate::runtime::settings::rules::netcdf_path;

/// The words that spare a dataset if its name has one of them.
const WORDS: &str = "lat lats latitude latitudes lon lons longitude longitudes xlat xlong tlat tlon tlong ulat ulon ulong \
                     rlat rlon clat clon glat glon geolat geolon time times xtime timestamp timestamps date dates datetime \
                     epoch jd mjd utc bnd bnds bounds vertices edges index indices indexes idx indptr id ids axis coord \
                     coords coordinate coordinates xc yc zc easting northing";
/// The names of the groups whose datasets are spared.
const GROUPS: [&str; 3] = ["axes", "coordinates", "coords"];
/// The attributes that only a coordinate, an index or a set of flags has, in the CF conventions and Unidata's.
const OWN_ATTRIBUTES: [&CStr; 8] = [
    c"axis",
    c"bounds",
    c"climatology",
    c"calendar",
    c"_CoordinateAxisType",
    c"cf_role",
    c"flag_values",
    c"flag_masks",
];
/// The attributes in which a dataset lists the names of its coordinates or bounds.
pub const LISTS: [&str; 4] = ["coordinates", "bounds", "climatology", "formula_terms"];

/// Splits a name at anything but a letter, and before a capital that follows a small letter.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for letter in name.chars() {
        if previous.is_lowercase() && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
        previous = letter;
    }
    spaced.to_lowercase().split_whitespace().map(String::from).collect()
}

/// Whether a dataset's path suggests a coordinate. `is_listed` tells whether some dataset's attributes have given a
/// name as a coordinate.
pub fn is_named_as_one(path: &str, is_listed: impl Fn(&str) -> bool) -> bool {
    let path = netcdf_path(path);
    let (groups, name) = path.rsplit_once('/').unwrap_or(("", &path));
    words(name).iter().any(|word| WORDS.split(' ').any(|known| known == word))
        || name.eq_ignore_ascii_case("long")
        || groups.split('/').any(|group| GROUPS.iter().any(|known| known.eq_ignore_ascii_case(group)))
        || is_listed(name)
}

/// Whether an extent is that of a coordinate's bounds, which are a list of pairs.
pub fn is_shaped_as_one(extent: &[u64]) -> bool {
    matches!(extent, [_, 2])
}

/// Whether a dataset's attributes, or its name, show it to be a coordinate.
pub fn is_declared_as_one(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle) -> bool {
    has_attributes_of_one(|name| hdf5.has_attribute(dataset, name), |name| hdf5.text_attribute(dataset, name).ok())
        || is_named_as_one(&hdf5.dataset_name(dataset), |name| rules.is_listed_coordinate(name))
}

/// Whether a dataset's own attributes show it to be a coordinate. `has` tells whether it has an attribute, and `text`
/// gives an attribute's text.
pub fn has_attributes_of_one(has: impl Fn(&CStr) -> bool, text: impl Fn(&CStr) -> Option<String>) -> bool {
    let text = |name| text(name).unwrap_or_default().to_lowercase();
    let (units, standard) = (text(c"units"), text(c"standard_name"));
    let direction = units.strip_prefix("degree").map(|rest| rest.trim_start_matches(['s', '_', ' ']));
    text(c"CLASS") == "dimension_scale"
        || OWN_ATTRIBUTES.iter().any(|name| has(name))
        || matches!(direction, Some("north" | "east" | "n" | "e"))
        || units.contains(" since ")
        || matches!(
            &*standard,
            "time" | "depth" | "height" | "altitude" | "forecast_period" | "forecast_reference_time"
        )
        || ["latitude", "longitude", "_coordinate"].iter().any(|end| standard.ends_with(end))
}

/// Takes note of any coordinates that are listed in an attribute which the program has just written.
pub fn note(rules: &Rules, hdf5: &dyn Metadata, attribute: Handle) {
    if LISTS.contains(&&*hdf5.attribute_name(attribute))
        && let Ok(text) = hdf5.attribute_text(attribute)
    {
        rules.list_coordinates(listed_names(&text));
    }
}

/// The datasets' names in the text of one of the [`LISTS`].
pub fn listed_names(text: &str) -> impl Iterator<Item = &str> {
    let paths = text.split(|letter: char| letter == ',' || letter.is_whitespace());
    paths.filter_map(|path| path.rsplit('/').next()).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coordinates_are_known_by_whole_words_in_any_case() {
        for path in ["/lat", "/XLAT_U", "/g/time_bnds", "/validTime", "/axis1", "/_nc4_non_coord_lon", "/Coords/x"] {
            assert!(is_named_as_one(path, |_| false), "{path}");
        }
        for path in ["/latent_heat", "/longwave", "/long_wave", "/humidity", "/time/temperature", "/t", "/x"] {
            assert!(!is_named_as_one(path, |_| false), "{path}");
        }
    }
}
