//! Lists a file's datasets.

use std::collections::HashMap;
use std::ffi::CString;

use h5jet::decisions::{LISTS, OWN_ATTRIBUTES};
use h5jet_core::codec::id;
use h5jet_loader::datatype::{NumberClass, StandardNumber};

use super::hdf5::{File, Id, Object, OpenDataset};
use super::socket::Socket;
use crate::advise::candidates::PLUGIN_IDS;
use crate::advise::messages::{Dataset, Entry};

/// The most hard links in a file. Each costs time and memory, whether or not its dataset is sampled.
const MAX_LINKS: usize = 250_000;

/// Sends an entry for each dataset, once however many links it has.
pub fn list(file: &File, finds_coordinates: bool, socket: &Socket) -> Result<(), String> {
    let mut available = HashMap::new();
    let mut has_filter = |id: u32| *available.entry(id).or_insert_with(|| file.has_filter(id));
    for id in PLUGIN_IDS.into_iter().filter(|id| !has_filter(*id)) {
        socket.send(Entry::MissingPlugin(id))?;
    }
    for mut names in objects(file, socket)? {
        socket.show_progress();
        let object = file.object(&names[0]);
        if finds_coordinates && let Ok(object) = &object {
            let id = match object {
                Object::Dataset(dataset) => &dataset.id,
                Object::Other(id) => id,
            };
            for name in listed_coordinates(id) {
                socket.send(Entry::Coordinate(name))?;
            }
        }
        let described = match object {
            Ok(Object::Other(_)) => continue,
            Ok(Object::Dataset(dataset)) => describe(&dataset, finds_coordinates, &mut has_filter),
            Err(cause) => Err(cause),
        };
        let damaged = |cause| Dataset { problem: Some(format!("it cannot be opened: {cause}")), ..Dataset::default() };
        let paths = names.iter().map(|name| escaped(name)).collect();
        socket.send(Entry::Dataset(Dataset {
            name: names.swap_remove(0),
            paths,
            ..described.unwrap_or_else(damaged)
        }))?;
    }
    Ok(())
}

/// The paths of each object in the file.
fn objects(file: &File, socket: &Socket) -> Result<Vec<Vec<Vec<u8>>>, String> {
    let (mut objects, mut places, mut links) = (vec![vec![b"/".to_vec()]], HashMap::new(), 0);
    let visited = file.visit_links(&mut |path, address| {
        socket.show_progress();
        let place = *places.entry(address).or_insert(objects.len());
        objects.resize_with(objects.len().max(place + 1), Vec::new);
        objects[place].push([b"/", path].concat());
        links += 1;
        links <= MAX_LINKS
    });
    visited.map_err(|cause| format!("is damaged; HDF5 cannot list its contents: {cause}"))?;
    if links > MAX_LINKS {
        return Err("has over 250,000 groups and datasets, which is more than advise takes; try a smaller file".into());
    }
    Ok(objects)
}

/// A path as rules see it, with each byte that is not UTF-8 written out.
fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

fn describe(
    dataset: &OpenDataset,
    finds_coordinates: bool,
    has_filter: &mut impl FnMut(u32) -> bool,
) -> Result<Dataset, String> {
    let missing = dataset.layout.filters().iter().find(|filter| !has_filter(filter.id));
    let explain =
        |id| format!("this HDF5 lacks its filter, {}; add that plugin's folder to HDF5_PLUGIN_PATH", id::name(id));
    Ok(Dataset {
        layout: dataset.layout.clone(),
        type_name: dataset.number.as_ref().map_or_else(|| format!("{}-byte", dataset.layout.element), number_name),
        stored: dataset.stored_bytes()?,
        is_declared_coordinate: finds_coordinates && dataset.layout.is_float && is_declared_coordinate(&dataset.id),
        problem: missing.map(|filter| explain(filter.id)),
        ..Dataset::default()
    })
}

fn number_name(number: &StandardNumber) -> String {
    let letter = match number.class {
        NumberClass::Signed => 'i',
        NumberClass::Unsigned => 'u',
        NumberClass::Float => 'f',
    };
    format!("{letter}{}", number.bits)
}

/// The names that an object's attributes give as coordinates or bounds.
fn listed_coordinates(object: &Id) -> Vec<String> {
    let lists = LISTS.iter().filter_map(|name| object.text_attribute(&CString::new(*name).ok()?));
    let text = lists.collect::<Vec<_>>().join(" ");
    let names = text.split(|c: char| c == ',' || c.is_whitespace()).filter_map(|path| path.rsplit('/').next());
    names.filter(|name| !name.is_empty()).map(String::from).collect()
}

/// Whether a dataset's own attributes show it to be a coordinate, by the signs that the connector looks for.
fn is_declared_coordinate(dataset: &Id) -> bool {
    let text = |name| dataset.text_attribute(name).unwrap_or_default().to_lowercase();
    let (units, standard) = (text(c"units"), text(c"standard_name"));
    let direction = units.strip_prefix("degree").map(|rest| rest.trim_start_matches(['s', '_', ' ']));
    text(c"CLASS") == "dimension_scale"
        || OWN_ATTRIBUTES.iter().any(|name| dataset.has_attribute(name))
        || matches!(direction, Some("north" | "east" | "n" | "e"))
        || units.contains(" since ")
        || ["time", "depth", "height", "altitude", "forecast_period", "forecast_reference_time"].contains(&&*standard)
        || ["latitude", "longitude", "_coordinate"].iter().any(|end| standard.ends_with(end))
}
