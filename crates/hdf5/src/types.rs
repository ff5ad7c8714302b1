//! Datatypes.

use std::ptr::null_mut;

use super::Reason;
use super::abi::{self, Hid};
use super::call::Owned;
use super::{Call, Failed, Handle, TypePair, ok};
use h5jet_core::Direction;
use h5jet_core::grid::{Conversion, Copier, Kind, Number};
use h5jet_guest::FloatMode;
use h5jet_loader::datatype::{Class, StandardNumber, standard_number};

/// How a type in memory stands to a dataset's.
#[derive(Clone, Copy)]
enum Pairing {
    /// They are one type, of so many bytes.
    Equal(usize),
    /// They are these numbers, the one in memory first.
    Numbers(TypePair),
}

/// Remembers how the last predefined type that the program gave for a dataset stands to the dataset's own.
#[derive(Default)]
pub struct TypeCache(Option<(Hid, Pairing)>);

impl Owned<'_> {
    pub fn type_size(&self) -> usize {
        self.call.type_size(self.id)
    }

    /// Whether an element is only its own bytes, with nothing that points elsewhere.
    pub fn is_plain_type(&self) -> Result<bool, Failed> {
        let (api, inner) = (self.call.api(), |id| self.call.own(id)?.is_plain_type());
        // SAFETY: each accepts any id.
        unsafe {
            match ok((api.H5Tget_class)(self.id))? {
                abi::TYPE_VLEN | abi::TYPE_REFERENCE => Ok(false),
                abi::TYPE_STRING => Ok(ok((api.H5Tis_variable_str)(self.id))? == 0),
                abi::TYPE_ARRAY => inner((api.H5Tget_super)(self.id)),
                abi::TYPE_COMPOUND => (0..ok((api.H5Tget_nmembers)(self.id))?).try_fold(true, |plain, member| {
                    Ok(plain && inner((api.H5Tget_member_type)(self.id, member as _))?)
                }),
                _ => Ok(true),
            }
        }
    }
}

impl Call {
    pub fn type_size(&self, datatype: Hid) -> usize {
        // SAFETY: it accepts any id, and gives zero for a bad one.
        unsafe { (self.api().H5Tget_size)(datatype) }
    }

    pub fn datatype(&self, dataset: Handle) -> Result<Owned<'_>, Failed> {
        self.dataset_get(dataset, abi::DATASET_GET_TYPE)
    }

    fn pairing(&self, dataset: Handle, memory: Hid) -> Result<Pairing, Reason> {
        let (api, stored) = (self.api(), self.datatype(dataset)?);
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

    /// Whether a valid id is one of HDF5's own, such as `H5T_NATIVE_INT`. Those never change until HDF5 is closed.
    pub fn is_predefined(&self, id: Hid) -> bool {
        // SAFETY: it accepts any id, and counts only the program's own as valid.
        unsafe { (self.api().H5Iis_valid)(id) == 0 }
    }

    fn conversion(&self, ids: [Hid; 2], [from, to]: TypePair) -> Option<Conversion> {
        let mode = FloatMode::current();
        // Between two enumerations, values are matched by name.
        let key = Some([from, to]).filter(|[from, to]| !(from.1 && to.1))?;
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
            ok(status).ok().map(|_| values)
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

    /// The number, and whether it is the base of an enumeration. h5py reads and writes those as plain integers.
    fn base_number(&self, id: Hid) -> Option<(Number, bool)> {
        // SAFETY: both accept any id.
        let base = unsafe { ((self.api().H5Tget_class)(id) == abi::TYPE_ENUM).then(|| (self.api().H5Tget_super)(id)) };
        match base {
            Some(base) => Some((self.number(self.own(base).ok()?.id)?, true)),
            None => Some((self.number(id)?, false)),
        }
    }

    pub(crate) fn number(&self, id: Hid) -> Option<Number> {
        let mut bytes = [0u8; 32];
        let mut len = bytes.len();
        // SAFETY: the buffer's length is passed with it; a longer encoding is not written.
        ok(unsafe { (self.api().H5Tencode)(id, bytes.as_mut_ptr().cast(), &mut len) }).ok()?;
        let StandardNumber { class, bits, is_big_endian } = standard_number(bytes.get(..len)?)?;
        let kind = match (class, bits) {
            (Class::Signed, 8) => Kind::I8,
            (Class::Signed, 16) => Kind::I16,
            (Class::Signed, 32) => Kind::I32,
            (Class::Signed, _) => Kind::I64,
            (Class::Unsigned, 8) => Kind::U8,
            (Class::Unsigned, 16) => Kind::U16,
            (Class::Unsigned, 32) => Kind::U32,
            (Class::Unsigned, _) => Kind::U64,
            (Class::Float, 32) => Kind::F32,
            (Class::Float, _) => Kind::F64,
        };
        Some(Number { kind, swapped: is_big_endian != cfg!(target_endian = "big") })
    }
}
