//! Turns numbers into a picture.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::advise::messages::Picture;
use crate::advise::palette;

/// The number of colours. One more entry of the palette is transparent, and stands for a missing value.
const COLOURS: u8 = 255;

#[derive(Clone, Copy)]
pub enum Scale {
    /// From the first value to the second.
    Values([f64; 2]),
    /// From minus this error to plus.
    Errors(f64),
}

/// Paints rows of `width` points as an image, or a single row as a line.
pub fn paint(points: &[Option<f64>], width: usize, scale: Scale) -> Result<Picture, String> {
    let ([low, high], gradient) = match scale {
        Scale::Values(ends) => (ends, palette::VALUES),
        Scale::Errors(largest) => ([-largest, largest], palette::ERRORS),
    };
    // Halves cannot overflow.
    let height = |value: f64| if low < high { (value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0) } else { 0.5 };
    let heights = points.iter().map(|point| point.map(|value| height(value).clamp(0.0, 1.0) as f32));
    if points.len() == width {
        return Ok(Picture::Line(heights.collect()));
    }
    let index = |height: f32| (height * f32::from(COLOURS - 1)).round() as u8;
    let pixels: Vec<_> = heights.map(|height| height.map_or(COLOURS, index)).collect();
    let colours = (0..=COLOURS).map(|index| gradient.eval_rational(index.into(), COLOURS.into()).as_array());

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width as u32, (points.len() / width) as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(colours.flatten().collect::<Vec<_>>());
    encoder.set_trns((0..=COLOURS).map(|index| if index == COLOURS { 0 } else { u8::MAX }).collect::<Vec<_>>());
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&pixels));
    written.map_err(|error| format!("cannot make a picture: {error}"))?;
    Ok(Picture::Image(BASE64_STANDARD.encode(file)))
}
