//! What we say on stderr.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

use crate::config::Settings;

/// Prints one line. Unlike `eprintln!`, it survives a closed stderr.
pub fn warn(message: impl Display) {
    let line = format!("h5jet: {}\n", printable(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Escapes control characters and changes of writing direction, so that a name cannot break a line or drive the terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// Runs `work` with `H5JET_LOG` in force. The global subscriber belongs to the program.
pub(crate) fn scoped<T>(work: impl FnOnce() -> T) -> T {
    static DISPATCH: OnceLock<Option<Dispatch>> = OnceLock::new();
    let dispatch = DISPATCH.get_or_init(|| {
        let filter = Settings::get().log.clone()?;
        let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(std::io::stderr);
        Some(Dispatch::new(lines.log_internal_errors(false).finish().with(filter)))
    });
    match dispatch {
        Some(dispatch) => tracing::dispatcher::with_default(dispatch, work),
        None => work(),
    }
}
