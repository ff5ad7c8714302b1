//! Keeps the values to which a reader gives a meaning, such as a mark for missing data or the end of a valid range.
//!
//! Some such marks are known. Others may be declared only after the chunk is stored, but they lie at the ends of its
//! values. So the two lowest and the two highest values are kept exact, and a value that would round past the inner
//! value of either pair becomes that inner value.
//!
//! A value thus ends up somewhere from itself to its rounded form, and stays there in any later pass: errors never add
//! up.

use std::borrow::Cow;

use bytemuck::{cast_slice, cast_slice_mut};
use h5jet_guest::in_default_mode;

use crate::float::Float;
use crate::kernels::Kernels;
use crate::quantise::Quantiser;
use crate::word::{Word, swap};
use crate::{BLOCK, Element, FzError, Parameters, with_room};

/// The number of values in a group. Values are looked at one by one only in a group that has a value near a mark.
const GROUP: usize = 64;
/// The fewest values that count as an axis. A shorter run of ordered values may be chance.
const SHORTEST_AXIS: usize = 3;
/// How often an extreme can recur in a chunk without being taken for a mark.
const CHANCE_REPEATS: usize = 32;
/// The distance, in bounds, within which another value shows an extreme to be data.
const NEAR: f64 = 16.0;

/// What is known of a dataset's values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// The values that neither change nor appear.
    pub values: Vec<f64>,
    /// The least valid values, and the greatest. No value crosses any of these limits.
    pub least: Vec<f64>,
    pub most: Vec<f64>,
    /// Whether every value is kept.
    pub is_exact: bool,
    /// Whether a chunk is kept exact if its values only rise or only fall, as a coordinate's do.
    pub may_be_axis: bool,
}

impl Marks {
    pub const EVERYTHING: Marks =
        Marks { values: Vec::new(), least: Vec::new(), most: Vec::new(), is_exact: true, may_be_axis: false };

    pub fn all(&self) -> impl Iterator<Item = f64> {
        self.values.iter().chain(&self.least).chain(&self.most).copied()
    }

    /// Makes these marks keep all that `other` does too.
    pub fn absorb(&mut self, other: &Marks) {
        for (own, theirs) in
            [(&mut self.values, &other.values), (&mut self.least, &other.least), (&mut self.most, &other.most)]
        {
            own.extend(theirs);
            own.sort_by(f64::total_cmp);
            own.dedup();
        }
        self.is_exact |= other.is_exact;
        self.may_be_axis |= other.may_be_axis;
    }

    /// The [`extremes`] of a little-endian chunk, unless some of its values must be exact: a mark, a NaN, one near infinity, an
    /// axis, or an extreme that lies further from the others than they do from each other, as a late mark would.
    pub fn extremes_if_none(&self, element: Element, raw: &[u8]) -> Option<[f64; 4]> {
        fn range<W: Word>(marks: &Marks, values: &[W::Bytes]) -> Option<[f64; 4]> {
            // SZ3 crashes if the range overflows.
            let huge = if size_of::<W>() == 4 { f32::MAX.into() } else { f64::MAX } / 1024.0;
            let is_marked = marks.is_exact
                || any::<W>(values, |value| value.is_nan() | (value.abs() > huge))
                || marks.values.iter().any(|mark| any::<W>(values, |value| value == *mark))
                || marks.may_be_axis && is_ordered::<W>(values);
            let [lowest, low, high, highest] = extremes::<W>(values, &[]);
            let has_outlier = lowest < highest && (low - lowest).max(highest - high) > high - low;
            (!is_marked && !has_outlier).then_some([lowest, low, high, highest])
        }
        in_default_mode(|| match element.is_double {
            true => range::<u64>(self, cast_slice(raw)),
            false => range::<u32>(self, cast_slice(raw)),
        })
    }

    /// Whether each value of the little-endian chunk `new` is within the bound of its value in `raw`, and would be
    /// treated alike. An extreme that recurs and stands apart may be a mark that has yet to be declared, and must not change.
    pub fn allow_all(&self, element: Element, [raw, new]: [&[u8]; 2], bound: f64, extremes: [f64; 4]) -> bool {
        fn allow_all<W: Word>(marks: &Marks, [raw, new]: [&[W::Bytes]; 2], bound: f64, extremes: [f64; 4]) -> bool {
            let mut changed = [0; 4];
            let is_allowed = raw.iter().zip(new).all(|(value, new)| {
                let (value, new) = (W::load(*value), W::load(*new));
                for (count, extreme) in changed.iter_mut().zip(extremes) {
                    *count += usize::from((value == extreme) & (value != new));
                }
                // The difference may be rounded, so it must be strictly less.
                (value - new).abs() < bound && marks.allow(value, new)
            });
            let most = if extremes[0] == extremes[3] { 0 } else { CHANCE_REPEATS };
            // The top of a clipped field recurs too, but has neighbours.
            let has_neighbour =
                |extreme: f64| any::<W>(raw, |value| (value != extreme) & ((value - extreme).abs() < NEAR * bound));
            is_allowed && changed.iter().zip(extremes).all(|(count, extreme)| *count <= most || has_neighbour(extreme))
        }
        in_default_mode(|| match element.is_double {
            true => allow_all::<u64>(self, [raw, new].map(cast_slice), bound, extremes),
            false => allow_all::<u32>(self, [raw, new].map(cast_slice), bound, extremes),
        })
    }

    /// Whether a reader would treat `value` and `new` alike.
    fn allow(&self, value: f64, new: f64) -> bool {
        self.values.iter().all(|mark| value != *mark && new != *mark)
            && self.least.iter().all(|least| (value < *least) == (new < *least))
            && self.most.iter().all(|most| (value > *most) == (new > *most))
    }
}

/// A chunk that is ready to be encoded.
pub struct Input<'a> {
    pub raw: Cow<'a, [u8]>,
    /// A bit for each value that is to be stored as it is, in whole blocks; or empty for none.
    pub exact: Vec<u8>,
    /// The range of the rounded values. A mark that was not known has been kept unless it lies strictly inside this
    /// range.
    pub span: Option<[f64; 2]>,
}

impl<'a> From<&'a [u8]> for Input<'a> {
    fn from(raw: &'a [u8]) -> Input<'a> {
        Input { raw: raw.into(), exact: Vec::new(), span: None }
    }
}

impl Input<'_> {
    pub(crate) fn is_exact(&self, position: usize) -> bool {
        self.exact.get(position / 8).is_some_and(|bits| bits >> (position % 8) & 1 != 0)
    }
}

fn copy(raw: &[u8]) -> Result<Vec<u8>, FzError> {
    let mut copy = with_room(raw.len())?;
    copy.extend_from_slice(raw);
    Ok(copy)
}

/// Finds the values of a chunk that must be stored as they are, or moved, so that `marks` and the extremes are kept.
#[inline(always)]
pub fn protect<'a, W: Word>(
    _: impl Kernels,
    parameters: &Parameters,
    marks: &Marks,
    raw: &'a [u8],
) -> Result<Input<'a>, FzError> {
    let quantiser = Quantiser::new::<W>(parameters);
    let is_swapped = parameters.element.is_big_endian;
    let mut input = Input::from(raw);
    let flag_bytes = parameters.len.next_multiple_of(BLOCK) / 8;
    input.exact = with_room(flag_bytes)?;
    input.exact.resize(flag_bytes, 0);
    if is_swapped {
        input.raw = copy(raw)?.into();
        swap::<W>(cast_slice_mut(input.raw.to_mut()));
    }
    let values: &[W::Bytes] = cast_slice(&input.raw);
    if marks.is_exact || marks.may_be_axis && is_ordered::<W>(values) {
        // Values that have been rounded already cost nothing.
        let changes = |bytes: W::Bytes| W::load(quantiser.round_trip::<W>(bytes)).to_bits() != W::load(bytes).to_bits();
        for (flags, eight) in input.exact.iter_mut().zip(values.chunks(8)) {
            *flags = eight.iter().rfold(0, |flags, bytes| flags << 1 | u8::from(changes(*bytes)));
        }
        return Ok(Input { raw: raw.into(), ..input });
    }
    let [bound, _, _, fill, sentinel] = quantiser.constants();
    let reserved = [fill, sentinel].into_iter().chain(marks.values.iter().copied()).filter(|mark| !mark.is_nan());
    let reserved: Vec<f64> = reserved.collect();
    let [low, high] = inner_ends::<W>(values, &reserved);
    input.span = (low < high).then_some([low, high]);
    for start in (0..parameters.len).step_by(GROUP) {
        let group = &cast_slice::<_, W::Bytes>(&input.raw)[start..parameters.len.min(start + GROUP)];
        let mut is_near = any::<W>(group, |value| (value - bound <= low) | (value + bound >= high));
        for mark in marks.all() {
            is_near |= any::<W>(group, |value| (value - mark).abs() <= bound);
        }
        for position in (start..start + group.len()).take_while(|_| is_near) {
            let bytes = cast_slice::<_, W::Bytes>(&input.raw)[position];
            let (value, rounded) = (W::load(bytes), W::load(quantiser.round_trip::<W>(bytes)));
            if rounded == value || value.is_nan() {
                continue;
            }
            let inside = if low < value && value < high { rounded.clamp(low, high) } else { value };
            let new = if marks.allow(value, inside) { inside } else { value };
            input.exact[position / 8] |= u8::from(new != rounded) << (position % 8);
            if new != rounded && new != value {
                if let Cow::Borrowed(raw) = input.raw {
                    input.raw = copy(raw)?.into();
                }
                cast_slice_mut::<_, W::Bytes>(input.raw.to_mut())[position] = W::store(new);
            }
        }
    }
    if is_swapped {
        swap::<W>(cast_slice_mut(input.raw.to_mut()));
    }
    Ok(input)
}

#[inline(always)]
fn any<W: Word>(values: &[W::Bytes], test: impl Fn(f64) -> bool) -> bool {
    let mut found = false;
    for value in values {
        found |= test(W::load(*value));
    }
    found
}

/// The second lowest and the second highest of the [`extremes`]. With under three such values, the first is infinite and
/// the second is below it.
#[inline(always)]
pub fn inner_ends<W: Word>(values: &[W::Bytes], reserved: &[f64]) -> [f64; 2] {
    let [_, low, high, _] = extremes::<W>(values, reserved);
    if low <= high { [low, high] } else { [f64::INFINITY, f64::NEG_INFINITY] }
}

/// The two lowest and the two highest of the finite values that are not `reserved`, in rising order. Where there are too
/// few, the low ones are infinite and the high ones below any value. Zero does not count: it is always exact, and may be
/// only a chunk's padding.
#[inline(always)]
fn extremes<W: Word>(values: &[W::Bytes], reserved: &[f64]) -> [f64; 4] {
    let [bottom, zero, top] = [f64::NEG_INFINITY, 0.0, f64::INFINITY].map(W::Float::narrow);
    let [mut lowest, mut low, mut high, mut highest] = [top, top, bottom, bottom];
    // The usual reserved value is a fill value that a whole region has, and is best passed over by the quick test.
    let first = W::Float::narrow(reserved.first().copied().unwrap_or(f64::NAN));
    let counts = |value| (bottom < value) & (value < top) & (value != first) & (value != zero);
    for group in values.chunks(GROUP) {
        let mut has_news = false;
        for value in group.iter().copied().map(W::Float::read) {
            has_news |= counts(value) & ((value < low) & (value != lowest) | (value > high) & (value != highest));
        }
        for value in group.iter().copied().map(W::Float::read).take_while(|_| has_news) {
            if (low <= value && value <= high) || !counts(value) || reserved.contains(&value.into()) {
                continue;
            }
            if value < lowest {
                (lowest, low) = (value, lowest);
            } else if lowest < value && value < low {
                low = value;
            }
            if value > highest {
                (highest, high) = (value, highest);
            } else if highest > value && value > high {
                high = value;
            }
        }
    }
    [lowest, low, high, highest].map(Into::into)
}

/// Whether the values only rise or only fall, apart from a run at the end such as the padding of a chunk.
#[inline(always)]
pub fn is_ordered<W: Word>(values: &[W::Bytes]) -> bool {
    let used = values.iter().rposition(|value| Some(value) != values.last()).map_or(0, |last| last + 1);
    let steps = || values[..used].windows(2).map(|pair| (W::load(pair[0]), W::load(pair[1])));
    used >= SHORTEST_AXIS && (steps().all(|(this, next)| this <= next) || steps().all(|(this, next)| this >= next))
}
