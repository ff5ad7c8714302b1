//! Guesses which chunks a program will read next. Chunks are numbered in row-major order.

#[derive(Clone, Copy, Default, PartialEq)]
enum Motion {
    #[default]
    Unknown,
    /// Each call goes on where the last one ended. A step is one chunk.
    Onward,
    /// Each call is the previous call, moved by this many chunks. A step is one call.
    Stride(i64),
}

/// The pattern of one dataset's reads. The read-ahead distance grows with each step of a *run*, and is lost when the
/// run ends. A run is expected to be as long as the last one, as batches and rows of tiles are.
#[derive(Default)]
pub struct Pattern {
    /// The first and last chunk of the previous call.
    previous: Option<(u64, u64)>,
    motion: Motion,
    /// The steps of this run so far, and of the previous run.
    run: u64,
    last_run: u64,
    /// Steps beyond the previous call that have been predicted already.
    predicted: u64,
}

/// What one call shows about the calls to come.
#[derive(Default)]
pub struct Prediction {
    /// The chunks to start decoding.
    pub chunks: Vec<u64>,
    /// Whether the call could have been predicted.
    pub is_in_run: bool,
    /// Whether the call ends a run, so that earlier predictions were wrong.
    pub ends_run: bool,
}

impl Pattern {
    /// Notes the chunks that a call `touched`, in order, and predicts at most `limit` chunks ahead.
    pub fn predict(&mut self, touched: &[u64], limit: u64) -> Prediction {
        let (first, last, len) = (touched[0], touched[touched.len() - 1], touched.len() as u64);
        let Some(previous) = self.previous.replace((first, last)) else { return Prediction::default() };
        let (motion, moved) = if last - first + 1 == len && last > previous.1 && first.wrapping_sub(previous.1) <= 1 {
            (Motion::Onward, last - previous.1)
        } else if first == previous.0 || last == previous.1 {
            return Prediction::default();
        } else {
            (Motion::Stride(first.wrapping_sub(previous.0) as i64), 1)
        };
        let ends_run = std::mem::replace(&mut self.motion, motion) != motion;
        if ends_run {
            if self.run > 0 {
                self.last_run = self.run;
            }
            (self.run, self.predicted) = (0, 0);
        }
        let (unit, stride) = match motion {
            Motion::Stride(stride) if !ends_run => (touched, stride),
            Motion::Onward => (&[last][..], 1),
            _ => return Prediction { ends_run, ..Prediction::default() },
        };
        self.run += moved;
        let likely = self.last_run.checked_sub(self.run).unwrap_or_else(|| 2 * (self.run - self.last_run));
        let (reach, known) = (likely.min(limit / unit.len() as u64), self.predicted.saturating_sub(moved));
        // Topping up in lumps lets small chunks go to the pool in batches.
        self.predicted = if known + reach / 8 < reach { reach } else { known };
        let shifted = |step: u64| {
            let shift = stride.saturating_mul(step as i64);
            unit.iter().filter_map(move |chunk| chunk.checked_add_signed(shift))
        };
        Prediction { chunks: (known + 1..=self.predicted).flat_map(shifted).collect(), is_in_run: true, ends_run }
    }
}

/// A score of how well reading ahead has paid of late, over all datasets. Reading ahead stops while the score is
/// negative, so at most about one chunk in five is decoded in vain.
#[derive(Default)]
pub struct ReadAheadScore(i64);

impl ReadAheadScore {
    /// How many bytes read in a run make up for a byte that was decoded in vain.
    const PENALTY: i64 = 4;
    /// The bound on the score in bytes, which limits how long the past counts.
    const MOST: i64 = 128 << 20;

    pub fn is_good(&self) -> bool {
        self.0 >= 0
    }

    pub fn note_run(&mut self, bytes: usize) {
        self.0 = (self.0 + bytes as i64).min(Self::MOST);
    }

    pub fn note_waste(&mut self, bytes: usize) {
        self.0 = (self.0 - Self::PENALTY * bytes as i64).max(-Self::MOST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn predictions(calls: &[&[u64]], limit: u64) -> Vec<u64> {
        let mut pattern = Pattern::default();
        calls.iter().flat_map(|touched| pattern.predict(touched, limit).chunks).collect()
    }

    #[test]
    fn sequential_reads_are_followed_without_repeats_up_to_the_limit() {
        assert_eq!(predictions(&[&[0], &[0], &[1], &[1], &[2], &[3]], 5), [2, 3, 4, 5, 6, 7, 8]);
        assert_eq!(predictions(&[&[0, 1], &[1, 2, 3]], 4), [4, 5, 6, 7]);
    }

    #[test]
    fn a_stride_is_followed_in_either_direction_once_it_repeats() {
        assert_eq!(predictions(&[&[0, 10], &[1, 11], &[2, 12]], 64), [3, 13, 4, 14]);
        assert_eq!(predictions(&[&[9], &[6], &[3]], 64), [0]);
    }

    #[test]
    fn a_run_is_followed_as_far_as_the_last_one_went_and_then_afresh() {
        let second = &predictions(&[&[0], &[1], &[2], &[3], &[40], &[41], &[42], &[43], &[44]], 64)[8..];
        assert_eq!(second, [42, 43, 45, 46]);
    }
}
