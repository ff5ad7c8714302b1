//! Guesses which chunks a program will read next. Chunks are numbered in row-major order.

#[derive(Clone, Copy, Default, PartialEq)]
enum Motion {
    #[default]
    Unknown,
    /// Each call goes on where the last one ended.
    Onward,
    /// Each call is the last one, moved by this many chunks.
    Stride(i64),
}

/// The distance doubles with each call that keeps the pattern, and is lost with the first that breaks it. So the work
/// wasted on a wrong guess is at most about what the right ones saved.
#[derive(Default)]
pub struct Pattern {
    /// The first and last chunk of the previous call.
    previous: Option<(u64, u64)>,
    motion: Motion,
    streak: u32,
    /// Steps beyond the previous call that have been predicted already.
    predicted: u64,
    /// Whether any call has begun before the last one's end.
    turned_back: bool,
}

impl Pattern {
    /// Whether the program is going through the dataset in order, for the first time.
    pub fn is_scanning(&self) -> bool {
        self.motion == Motion::Onward && !self.turned_back
    }

    /// Takes a call's chunks, in order, and gives those to start on. They reach at most `limit` chunks ahead.
    pub fn predict(&mut self, touched: &[u64], limit: u64) -> Vec<u64> {
        let (first, last, len) = (touched[0], touched[touched.len() - 1], touched.len() as u64);
        let Some(previous) = self.previous.replace((first, last)) else { return Vec::new() };
        self.turned_back |= first < previous.1;
        let motion = if last - first + 1 == len && last > previous.1 && first.wrapping_sub(previous.1) <= 1 {
            Motion::Onward
        } else if first == previous.0 || last == previous.1 {
            return Vec::new();
        } else {
            Motion::Stride(first.wrapping_sub(previous.0) as i64)
        };
        if std::mem::replace(&mut self.motion, motion) == motion {
            self.streak = (self.streak + 1).min(20);
        } else {
            (self.streak, self.predicted) = (u32::from(motion == Motion::Onward), 0);
        }
        let (unit, stride, moved, reach) = match motion {
            Motion::Onward => (&[last][..], 1, last - previous.1, (len << self.streak).min(limit)),
            Motion::Stride(stride) if self.streak > 0 => (touched, stride, 1, (1 << self.streak).min(limit / len)),
            _ => return Vec::new(),
        };
        let known = self.predicted.saturating_sub(moved);
        // Topping up in lumps lets small chunks travel in batches.
        self.predicted = if known + reach / 8 < reach { reach } else { known };
        let shifted = |step: u64| {
            let shift = stride.saturating_mul(step as i64);
            unit.iter().filter_map(move |chunk| chunk.checked_add_signed(shift))
        };
        (known + 1..=self.predicted).flat_map(shifted).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn predictions(calls: &[&[u64]], limit: u64) -> Vec<u64> {
        let mut pattern = Pattern::default();
        calls.iter().flat_map(|touched| pattern.predict(touched, limit)).collect()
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
    fn a_miss_starts_over() {
        assert_eq!(predictions(&[&[0], &[1], &[2], &[40], &[17], &[30], &[31]], 64), [2, 3, 4, 5, 6, 32, 33]);
    }
}
