//! Writes bits, lowest first.

pub struct Bits<'a> {
    output: &'a mut [u8],
    len: usize,
    pending: u64,
    count: u32,
}

impl<'a> Bits<'a> {
    /// Makes a writer into `output`, which needs eight bytes more than will be written.
    pub fn new(output: &'a mut [u8]) -> Bits<'a> {
        Bits { output, len: 0, pending: 0, count: 0 }
    }

    /// Writes up to 56 bits.
    #[inline(always)]
    pub fn put(&mut self, value: u64, count: u32) {
        self.pending |= value << self.count;
        self.count += count;
        // No segment comes near 4 GiB, and the cast spares a check for overflow.
        let at = self.len as u32 as usize;
        self.output[at..at + 8].copy_from_slice(&self.pending.to_le_bytes());
        self.len += self.count as usize / 8;
        self.pending >>= self.count & 56;
        self.count &= 7;
    }

    /// Lends `write` a copy of the writer, whose fields the compiler can keep in registers.
    #[inline(always)]
    pub fn locally(&mut self, write: impl FnOnce(&mut Bits)) {
        let mut local = Bits { output: self.output, ..*self };
        write(&mut local);
        (self.len, self.pending, self.count) = (local.len, local.pending, local.count);
    }

    /// How many bits have been written.
    pub fn position(&self) -> usize {
        8 * self.len + self.count as usize
    }

    /// Pads to a whole byte, appends `bytes`, and returns the length so far.
    pub fn put_bytes(&mut self, bytes: &[u8]) -> usize {
        self.put(0, self.count.wrapping_neg() % 8);
        self.output[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        self.len
    }
}
