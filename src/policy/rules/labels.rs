//! The label: the attribute by which a dataset says that a rule has made it lossy. The record names it, so that it can be
//! told from the program's own and hidden from it.
//!
//! netCDF's `_QuantizeBitRoundNumberOfSignificantBits` will not do, since netCDF obeys it. Versions 4.9.0 and 4.9.3 then
//! round the fill value in a read that converts the type, and crash in a read as integers.

use std::ffi::{CStr, CString};

use h5jet_core::codec::Method;
use h5jet_core::codec::round::Precision;
use h5jet_hdf5::{Failed, Handle, Intent, ObjectAt};

use super::missing_values::Lossy;
use super::{Record, Rules};
use crate::policy::hdf5::Metadata;

/// The label's name. If the program has an attribute of that name, as when it copies a lossy dataset's, the label gets a
/// number after it.
pub const LABEL: &CStr = c"h5jet_lossy";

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
    name.to_bytes().starts_with(LABEL.to_bytes())
}

/// The name of an object's label, if it has one.
fn name_of(hdf5: &dyn Metadata, object: ObjectAt) -> Option<CString> {
    let name = CString::new(Record::parse(&hdf5.comment(object))?.label?).ok()?;
    (may_be_named(&name) && hdf5.attribute_exists(object, &name)).then_some(name)
}

/// The name of an object's label if the program must not see it: while there is a lossy rule and the file is open for
/// writing.
pub fn hidden(rules: &Rules, hdf5: &dyn Metadata, object: ObjectAt) -> Option<CString> {
    if rules.has_lossy() && hdf5.file_intent(object) != Intent::Other { name_of(hdf5, object) } else { None }
}

/// Labels an object that has a record, under the first name that is free. That is done as a dataset is created, since at
/// its first write SWMR may have begun.
pub fn add(hdf5: &dyn Metadata, object: ObjectAt) -> Result<(), Failed> {
    let record = Record::parse(&hdf5.comment(object)).ok_or(Failed)?;
    let method = record.parsed_rule().and_then(|rule| rule.lossy).ok_or(Failed)?.method;
    let numbered = (2..).filter_map(|number| CString::new(format!("{}_{number}", LABEL.to_string_lossy())).ok());
    let mut names = std::iter::once(LABEL.into()).chain(numbered);
    let name = names.find(|name| !hdf5.attribute_exists(object, name)).ok_or(Failed)?;
    hdf5.add_text_attribute(object, &name, &describe(method))?;
    set_name(hdf5, object, name.into_string().ok())
}

/// Changes the name that an object's record gives for its label.
fn set_name(hdf5: &dyn Metadata, object: ObjectAt, label: Option<String>) -> Result<(), Failed> {
    let comment = hdf5.comment(object);
    let record = Record { label, ..Record::parse(&comment).ok_or(Failed)? };
    let programs_own = &comment[..comment.trim_end().rfind('\n').map_or(0, |end| end + 1)];
    hdf5.set_comment(object, &format!("{programs_own}{}", record.line()))
}

/// Makes a dataset's label agree with its marks, which have just been read: a coordinate that has lost nothing has none.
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
    match name_of(hdf5, object) {
        Some(name) if found.marks.is_exact && history == History::Unwritten && !hdf5.has_storage(dataset) => {
            hdf5.remove_attribute(object, &name)?;
            set_name(hdf5, object, None)
        }
        None if !found.marks.is_exact => add(hdf5, object),
        _ => Ok(()),
    }
}

/// Gives the label another name, if the program wants this one for an attribute of its own.
pub fn make_way(rules: &Rules, hdf5: &dyn Metadata, object: ObjectAt, name: &CStr) -> Result<(), Failed> {
    if hidden(rules, hdf5, object).as_deref() == Some(name) {
        add(hdf5, object)?;
        hdf5.remove_attribute(object, name)?;
    }
    Ok(())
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
