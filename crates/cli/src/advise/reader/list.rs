//! Lists a file's datasets.

use std::collections::HashMap;
use std::ffi::CString;

use h5jet::decisions::{LABEL, LISTS, Record, has_attributes_of_one, listed_names};
use h5jet::runtime::stderr::printable;
use h5jet_core::codec::id;
use h5jet_hdf5::escaped;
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
        is_labelled_lossy: finds_coordinates && dataset.id.has_attribute(LABEL),
        earlier_rule: earlier_rule(dataset),
        problem: missing.map(|filter| explain(filter.id)),
        ..Dataset::default()
    })
}

/// The rule in a dataset's record, if the record is true of the dataset and the rule could be pasted.
fn earlier_rule(dataset: &OpenDataset) -> Option<String> {
    let Record { rule, given, .. } = Record::parse(&dataset.id.comment()?)?;
    let is_true = dataset.layout.filters().iter().map(|filter| filter.id).eq(given);
    (is_true && printable(&rule) == rule).then_some(rule)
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
    listed_names(&lists.collect::<Vec<_>>().join(" ")).map(String::from).collect()
}

fn is_declared_coordinate(dataset: &Id) -> bool {
    has_attributes_of_one(|name| dataset.has_attribute(name), |name| dataset.text_attribute(name))
}
