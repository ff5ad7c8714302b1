//! The CPU's floating-point mode. Programs switch on traps and flush-to-zero, and each thread has its own mode.

#![allow(unsafe_code)]

use std::arch::asm;

/// A thread's floating-point mode: the control bits, and the flags that record exceptions.
#[derive(Clone, Copy)]
pub struct FloatMode {
    control: u64,
    flags: u64,
}

/// Runs `work` in the default mode, and leaves the flags as they were.
pub fn in_default_mode<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(FloatMode);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.set();
        }
    }
    let _restore = Restore(FloatMode::current());
    FloatMode::DEFAULT.set();
    // The compiler knows of no modes, and could otherwise move arithmetic past the changes.
    std::hint::black_box(std::hint::black_box(work)())
}

impl FloatMode {
    pub fn is_default(self) -> bool {
        self.control == Self::DEFAULT.control
    }
}

#[cfg(target_arch = "x86_64")]
impl FloatMode {
    pub const DEFAULT: FloatMode = FloatMode { control: 0x1f80, flags: 0 };
    const FLAGS: u64 = 0x3f;

    pub fn current() -> FloatMode {
        let mut word = 0u32;
        // SAFETY: stores four bytes to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
        FloatMode { control: u64::from(word) & !Self::FLAGS, flags: u64::from(word) & Self::FLAGS }
    }

    pub fn set(self) {
        let word = (self.control | self.flags) as u32;
        // SAFETY: the mode is the default or one that this thread had before.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
impl FloatMode {
    pub const DEFAULT: FloatMode = FloatMode { control: 0, flags: 0 };

    pub fn current() -> FloatMode {
        let (control, flags);
        // SAFETY: only reads two registers.
        unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) flags, options(nostack)) };
        FloatMode { control, flags }
    }

    pub fn set(self) {
        // SAFETY: the mode is the default or one that this thread had before.
        unsafe { asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) self.control, in(reg) self.flags, options(nostack)) };
    }
}
