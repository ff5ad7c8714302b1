//! The colours of the page's pictures and of their keys.

pub const VALUES: colorous::Gradient = colorous::VIRIDIS;
pub const ERRORS: colorous::Gradient = colorous::RED_BLUE;
