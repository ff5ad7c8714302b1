//! Labels: the attributes by which a dataset says that a rule has made it lossy. The record lists them, so that they can
//! be told from the program's own and hidden from it.

use std::ffi::{CStr, CString};

use h5jet_core::codec::Method;
use h5jet_core::codec::round::Precision;
use h5jet_hdf5::{AttributeValue, Failed, Handle, Intent, ObjectAt};

use super::missing_values::{Lossy, MARK_ATTRIBUTES};
use super::{Record, Rules};
use crate::policy::hdf5::Metadata;

/// The name of the label that gives the bound. If the program has an attribute of that name, as when it copies a lossy
/// dataset's, the label gets a number after it.
const OWN: &str = "h5jet_lossy";
/// netCDF's name for the number of bits that are kept. netCDF also obeys it: a program that reopens the file rounds what
/// it writes, and spares only the fill value.
const NETCDFS: &str = "_QuantizeBitRoundNumberOfSignificantBits";

/// What has been done to a dataset since it was opened.
#[derive(Clone, Copy, PartialEq)]
pub enum History {
    Unwritten,
    /// It may have lost precision, even if it has no storage yet.
    Written,
    /// It is a [copy](super::copies), which loses nothing more and gets its source's attributes.
    Copied,
}

/// Whether a label could have this name.
pub fn may_be_named(name: &CStr) -> bool {
    name.to_bytes().starts_with(OWN.as_bytes()) || name.to_bytes() == NETCDFS.as_bytes()
}

/// Whether an attribute of this name may need [`make_way`] before the program creates it.
pub fn may_be_in_the_way_of(name: &CStr) -> bool {
    may_be_named(name) || MARK_ATTRIBUTES.contains(&name)
}

/// The labels that the program must not see: all, while there is a lossy rule and the file is open for writing.
pub fn hidden(rules: &Rules, hdf5: &dyn Metadata, object: ObjectAt) -> Vec<CString> {
    let applies = rules.has_lossy() && hdf5.file_intent(object) != Intent::Other;
    let record = if applies { Record::parse(&hdf5.comment(object)) } else { None };
    let names = record.into_iter().flat_map(|record| record.attributes).filter_map(|name| CString::new(name).ok());
    names.filter(|name| may_be_named(name) && hdf5.attribute_exists(object, name)).collect()
}

/// Labels a dataset that a lossy rule has just created. Under SWMR it would be too late at the first write.
pub fn add_first(hdf5: &dyn Metadata, dataset: Handle) -> Result<(), Failed> {
    edit(hdf5, ObjectAt::dataset(dataset), |labels| labels.add_own(None))
}

/// Makes a dataset's labels agree with its marks, which have just been read.
pub fn update(
    rules: &Rules,
    hdf5: &dyn Metadata,
    dataset: Handle,
    found: &Lossy,
    history: History,
) -> Result<(), Failed> {
    let object = ObjectAt::dataset(dataset);
    if !rules.has_lossy() || history == History::Copied || hdf5.file_intent(object) != Intent::Write {
        return Ok(());
    }
    edit(hdf5, object, |labels| {
        match labels.own() {
            Some(own) if found.marks.is_exact && history == History::Unwritten && !hdf5.has_storage(dataset) => {
                labels.remove(&own)?
            }
            None if !found.marks.is_exact => labels.add_own(None)?,
            _ => {}
        }
        match bits_for_netcdf(hdf5, dataset, found) {
            Some(bits) if !labels.exists(NETCDFS) => labels.add(NETCDFS, AttributeValue::Integer(bits)),
            Some(_) => Ok(()),
            None => labels.remove(NETCDFS),
        }
    })
}

/// The value for netCDF's attribute, if netCDF would spoil nothing by obeying it.
fn bits_for_netcdf(hdf5: &dyn Metadata, dataset: Handle, found: &Lossy) -> Option<i32> {
    let Lossy { method: Method::Round(precision), element, fill, marks, .. } = found else { return None };
    let fraction = if element.is_double { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS } - 1;
    let may_be_growing_axis = marks.may_be_axis && !hdf5.extents(dataset).is_ok_and(|(extent, max)| extent == max);
    let has_limits = !marks.least.is_empty() || !marks.most.is_empty();
    let has_other_marks = marks.values.iter().any(|mark| Some(mark.to_bits()) != fill.map(f64::to_bits));
    let is_safe = !(marks.is_exact || may_be_growing_axis || has_limits || has_other_marks);
    precision.bits().filter(|bits| is_safe && *bits < fraction).map(|bits| bits as i32)
}

/// Lets the program give an object an attribute of this name: a label that has the name gives it up, and a new mark ends
/// netCDF's label.
pub fn make_way(hdf5: &dyn Metadata, object: ObjectAt, name: &CStr) -> Result<(), Failed> {
    if hdf5.file_intent(object) == Intent::Other {
        return Ok(());
    }
    edit(hdf5, object, |labels| match labels.own().filter(|own| own.as_bytes() == name.to_bytes()) {
        Some(own) => labels.remove(&own).and_then(|()| labels.add_own(Some(&own))),
        None if name.to_bytes().starts_with(OWN.as_bytes()) => Ok(()),
        None => labels.remove(NETCDFS),
    })
}

/// One object's labels, while they are being changed.
struct Labels<'a> {
    hdf5: &'a dyn Metadata,
    object: ObjectAt<'a>,
    record: Record,
}

/// Lends `work` the labels of an object that has a record, and then brings the record up to date.
fn edit(
    hdf5: &dyn Metadata,
    object: ObjectAt,
    work: impl FnOnce(&mut Labels) -> Result<(), Failed>,
) -> Result<(), Failed> {
    let comment = hdf5.comment(object);
    let Some(record) = Record::parse(&comment) else { return Ok(()) };
    let before = record.attributes.clone();
    let mut labels = Labels { hdf5, object, record };
    let outcome = work(&mut labels);
    if labels.record.attributes != before {
        let programs_own = &comment[..comment.trim_end().rfind('\n').map_or(0, |end| end + 1)];
        hdf5.set_comment(object, &format!("{programs_own}{}", labels.record.line()))?;
    }
    outcome
}

impl Labels<'_> {
    /// The name that our own label has.
    fn own(&self) -> Option<String> {
        self.record.attributes.iter().find(|name| name.starts_with(OWN) && self.exists(name)).cloned()
    }

    fn exists(&self, name: &str) -> bool {
        CString::new(name).is_ok_and(|name| self.hdf5.attribute_exists(self.object, &name))
    }

    /// Adds our own label under the first name that is free, and is not the one to `avoid`.
    fn add_own(&mut self, avoid: Option<&str>) -> Result<(), Failed> {
        let method = self.record.parsed_rule().and_then(|rule| rule.lossy).ok_or(Failed)?.method;
        let mut names = (1..).map(|number| if number == 1 { OWN.into() } else { format!("{OWN}_{number}") });
        let name = names.find(|name: &String| Some(&**name) != avoid && !self.exists(name)).ok_or(Failed)?;
        self.add(&name, AttributeValue::Text(&describe(method)))
    }

    fn add(&mut self, name: &str, value: AttributeValue) -> Result<(), Failed> {
        self.hdf5.add_attribute(self.object, &CString::new(name).or(Err(Failed))?, value)?;
        self.record.attributes.retain(|known| known != name);
        self.record.attributes.push(name.into());
        Ok(())
    }

    /// Removes an attribute if it is a label.
    fn remove(&mut self, name: &str) -> Result<(), Failed> {
        if self.record.attributes.iter().any(|known| known == name) && self.exists(name) {
            self.hdf5.remove_attribute(self.object, &CString::new(name).or(Err(Failed))?)?;
        }
        self.record.attributes.retain(|known| known != name);
        Ok(())
    }
}

fn describe(method: Method) -> String {
    let (precision, kept) = match method {
        Method::Fz(bound) | Method::Checked(bound) | Method::Round(Precision::Absolute(bound)) => {
            return format!("absolute error at most {bound:?}");
        }
        Method::Round(precision @ Precision::Bits(bits)) => (precision, format!("{bits} mantissa bits")),
        Method::Round(precision @ Precision::Digits(digits)) => (precision, format!("{digits} significant digits")),
    };
    format!("relative error at most {:?} ({kept})", precision.relative_bound().unwrap_or_default())
}
