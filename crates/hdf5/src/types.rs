//! Datatypes.

use std::ptr::null_mut;

use super::Reason;
use super::abi::{self, Hid};
use super::call::Owned;
use super::{Call, Failed, Handle, TypePair, ok};
use h5jet_core::Direction;
use h5jet_core::grid::{Conversion, Copier, Kind, Number};
use h5jet_guest::FloatMode;
use h5jet_loader::datatype::{NumberClass, StandardNumber, standard_number};

/// How a type in memory relates to a dataset's type.
#[derive(Clone, Copy)]
enum Pairing {
    /// The two types are equal, and have this size in bytes.
    Equal(usize),
    /// The two types are these numbers, with the type in memory first.
    Numbers(TypePair),
}

/// Remembers how the last predefined type that the program gave for a dataset relates to the dataset's own type.
#[derive(Default)]
pub struct TypeCache(Option<(Hid, Pairing)>);

impl Owned<'_> {
    pub fn type_size(&self) -> usize {
        self.call.type_size(self.id)
    }

    /// Whether an element is only its own bytes, with nothing that points elsewhere.
    pub fn is_plain_type(&self) -> Result<bool, Failed> {
        let api = self.call.api();
        let is_plain = |id| self.call.own(id)?.is_plain_type();
        // SAFETY: each accepts any id.
        unsafe {
            match ok((api.H5Tget_class)(self.id))? {
                abi::TYPE_VLEN | abi::TYPE_REFERENCE => Ok(false),
                abi::TYPE_STRING => Ok(ok((api.H5Tis_variable_str)(self.id))? == 0),
                abi::TYPE_ARRAY => is_plain((api.H5Tget_super)(self.id)),
                abi::TYPE_COMPOUND => {
                    for member in 0..ok((api.H5Tget_nmembers)(self.id))? {
                        if !is_plain((api.H5Tget_member_type)(self.id, member as _))? {
                            return Ok(false);
                        }
                    }
                    Ok(true)
                }
                _ => Ok(true),
            }
        }
    }
}

impl Call {
    /// The size of a datatype's elements in bytes, or zero for a bad id.
    pub fn type_size(&self, datatype: Hid) -> usize {
        // SAFETY: it accepts any id, and gives zero for a bad one.
        unsafe { (self.api().H5Tget_size)(datatype) }
    }

    /// A dataset's datatype, under a new id.
    pub fn datatype(&self, dataset: Handle) -> Result<Owned<'_>, Failed> {
        self.dataset_get(dataset, abi::DATASET_GET_TYPE)
    }

    fn pairing(&self, dataset: Handle, memory: Hid) -> Result<Pairing, Reason> {
        let api = self.api();
        let stored = self.datatype(dataset)?;
        // SAFETY: it accepts any ids.
        match unsafe { (api.H5Tequal)(memory, stored.id) } {
            ..0 => Err(Reason::InvalidCall),
            0 => {
                let numbers = self.base_number(memory).and_then(|memory| Some([memory, self.base_number(stored.id)?]));
                numbers.map(Pairing::Numbers).ok_or(Reason::Conversion)
            }
            1.. => Ok(Pairing::Equal(stored.type_size())),
        }
    }

    /// How elements pass between a dataset and the program's `memory` type.
    #[inline]
    pub(crate) fn copier(
        &self,
        dataset: Handle,
        memory: Hid,
        direction: Direction,
        cache: &mut TypeCache,
    ) -> Result<Copier, Reason> {
        let pairing = match cache.0 {
            Some((last, pairing)) if last == memory => pairing,
            _ => {
                let pairing = self.pairing(dataset, memory)?;
                cache.0 = self.is_predefined(memory).then_some((memory, pairing));
                pairing
            }
        };
        match pairing {
            Pairing::Equal(size) => Ok(Copier::Bytes(size)),
            Pairing::Numbers(mut numbers) => {
                let stored = self.datatype(dataset)?;
                let mut ids = [memory, stored.id];
                if direction == Direction::Read {
                    ids.reverse();
                    numbers.reverse();
                }
                self.conversion(ids, numbers).map(Copier::Convert).ok_or(Reason::Conversion)
            }
        }
    }

    /// Whether a valid id is one of HDF5's own, such as `H5T_NATIVE_INT`. Such ids never change until HDF5 is closed.
    pub fn is_predefined(&self, id: Hid) -> bool {
        // SAFETY: it accepts any id, and counts only the program's own as valid.
        unsafe { (self.api().H5Iis_valid)(id) == 0 }
    }

    /// Our equivalent of HDF5's conversion between two types of number, if we have one.
    fn conversion(&self, ids: [Hid; 2], [from, to]: TypePair) -> Option<Conversion> {
        let mode = FloatMode::current();
        // Between two enumerations, values are matched by name.
        if from.1 && to.1 {
            return None;
        }
        let key = [from, to];
        let (from, to) = (from.0, to.0);
        // Workers round and trap in the default way only.
        if !mode.is_default() && from.kind != to.kind && (from.is_float() || to.is_float()) {
            return None;
        }
        let by_host = |input: &[u8]| {
            let (len, mut values) = (input.len() / from.size(), input.to_vec());
            values.resize(len * from.size().max(to.size()), 0);
            // SAFETY: there is room for `len` elements of either type.
            let status = unsafe {
                (self.api().H5Tconvert)(ids[0], ids[1], len, values.as_mut_ptr().cast(), null_mut(), abi::DEFAULT_LIST)
            };
            values.truncate(len * to.size());
            ok(status).is_ok().then_some(values)
        };
        // SAFETY: it stores one pointer. The program can register another function at any time.
        let function = unsafe { (self.api().H5Tfind)(ids[0], ids[1], &mut null_mut()) } as usize;
        *self.host.session_cache.try_lock()?.conversions.entry((key, function)).or_insert_with(|| {
            // The samples overflow on purpose; the program must not find the flags set.
            FloatMode::DEFAULT.set();
            let conversion = Conversion::fit(from, to, by_host);
            mode.set();
            conversion
        })
    }

    /// The number that a type holds, and whether the type is an enumeration of that number. h5py reads and writes
    /// enumerations as plain integers.
    fn base_number(&self, id: Hid) -> Option<(Number, bool)> {
        // SAFETY: it accepts any id.
        if unsafe { (self.api().H5Tget_class)(id) } != abi::TYPE_ENUM {
            return Some((self.number(id)?, false));
        }
        // SAFETY: it accepts any id.
        let base = self.own(unsafe { (self.api().H5Tget_super)(id) }).ok()?;
        Some((self.number(base.id)?, true))
    }

    /// The standard integer or IEEE float that a type is, or none for any other type.
    pub(crate) fn number(&self, id: Hid) -> Option<Number> {
        let mut bytes = [0u8; 32];
        let mut len = bytes.len();
        // SAFETY: the buffer's length is passed with it; a longer encoding is not written.
        ok(unsafe { (self.api().H5Tencode)(id, bytes.as_mut_ptr().cast(), &mut len) }).ok()?;
        let StandardNumber { class, bits, is_big_endian } = standard_number(bytes.get(..len)?)?;
        let kind = match (class, bits) {
            (NumberClass::Signed, 8) => Kind::I8,
            (NumberClass::Signed, 16) => Kind::I16,
            (NumberClass::Signed, 32) => Kind::I32,
            (NumberClass::Signed, _) => Kind::I64,
            (NumberClass::Unsigned, 8) => Kind::U8,
            (NumberClass::Unsigned, 16) => Kind::U16,
            (NumberClass::Unsigned, 32) => Kind::U32,
            (NumberClass::Unsigned, _) => Kind::U64,
            (NumberClass::Float, 32) => Kind::F32,
            (NumberClass::Float, _) => Kind::F64,
        };
        Some(Number { kind, swapped: is_big_endian != cfg!(target_endian = "big") })
    }
}
