//! A picture's pixels: read from a file's bytes, drawn, altered, and written again.

use anyhow::{Context, Result};
use std::io::Cursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

/// High enough to keep a change of one level in a block's mean.
const JPEG_QUALITY: u8 = 95;
/// The side of JPEG's blocks.
const BLOCK_PIXELS: usize = 8;
const ALTERED_BLOCKS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Png,
    Jpeg,
    Webp,
}

pub struct Pixels {
    width: usize,
    height: usize,
    /// Row by row, with 1 to 4 bytes for each pixel: grey, grey and alpha, RGB, or RGBA.
    bytes: Vec<u8>,
    /// The camera's EXIF data, which may say which way is up.
    exif: Option<Vec<u8>>,
}

impl Pixels {
    /// Decodes a file. The caller must have checked the size that the file declares.
    pub fn decode(file: &[u8], format: Format) -> Result<Self> {
        match format {
            Format::Png => {
                let mut decoder = png::Decoder::new(Cursor::new(file));
                decoder.set_transformations(png::Transformations::normalize_to_color8());
                let mut reader = decoder.read_info()?;
                let mut bytes = vec![0; reader.output_buffer_size().context("it is too large")?];
                let frame = reader.next_frame(&mut bytes)?;
                bytes.truncate(frame.buffer_size());
                Ok(Self {
                    width: frame.width as usize,
                    height: frame.height as usize,
                    bytes,
                    exif: None,
                })
            }
            Format::Jpeg => {
                let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGB);
                let mut decoder =
                    zune_jpeg::JpegDecoder::new_with_options(Cursor::new(file), options);
                let bytes = decoder.decode()?;
                let (width, height) = decoder.output_dimensions().context("it has no size")?;
                Ok(Self { width, height, bytes, exif: decoder.exif().cloned() })
            }
            Format::Webp => {
                let mut decoder = image_webp::WebPDecoder::new(Cursor::new(file))?;
                let mut bytes = vec![0; decoder.output_buffer_size().context("it is too large")?];
                decoder.read_image(&mut bytes)?;
                let (width, height) = decoder.dimensions();
                Ok(Self { width: width as usize, height: height as usize, bytes, exif: None })
            }
        }
    }

    /// A sun in a blue sky, over green hills. Only whole numbers go into it, so it is the same on every machine.
    pub fn landscape(width: usize, height: usize) -> Self {
        let colour = |place: usize| {
            // In thousandths of the picture's sides.
            let x = 1000 * (place % width) / width;
            let y = 1000 * (place / width) / height;
            let shade = (y / 10) as u8;
            if y > 600 + (x % 400).abs_diff(200) / 2 {
                [40, 200 - shade, 50]
            } else if x.abs_diff(750).pow(2) + y.abs_diff(220).pow(2) < 110usize.pow(2) {
                [250, 220, 60]
            } else {
                [80 + shade, 140 + shade, 240]
            }
        };
        Self { width, height, bytes: (0..width * height).flat_map(colour).collect(), exif: None }
    }

    fn channels(&self) -> usize {
        self.bytes.len() / (self.width * self.height).max(1)
    }

    /// Moves the colours of its first few blocks by up to two levels of 255, at random.
    pub fn alter(&mut self) {
        let channels = self.channels();
        let blocks_across = self.width.div_ceil(BLOCK_PIXELS);
        let colours = if channels < 3 { 1 } else { 3 };
        let steps: [u8; ALTERED_BLOCKS] = std::array::from_fn(|_| rand::random_range(0..=2));
        let rows = BLOCK_PIXELS * ALTERED_BLOCKS.div_ceil(blocks_across);
        for (place, pixel) in self.bytes.chunks_mut(channels).enumerate().take(rows * self.width) {
            let x = place % self.width;
            let y = place / self.width;
            let step = steps.get(y / BLOCK_PIXELS * blocks_across + x / BLOCK_PIXELS).unwrap_or(&0);
            for level in &mut pixel[..colours] {
                *level = if *level < 128 { *level + step } else { *level - step };
            }
        }
    }

    /// Encodes it as a PNG if it came from one or is not plain RGB, and otherwise as a JPEG.
    pub fn encode(&self, was: Format) -> Result<(Vec<u8>, Format)> {
        let mut file = Vec::new();
        if was != Format::Png && self.channels() == 3 {
            let mut encoder = jpeg_encoder::Encoder::new(&mut file, JPEG_QUALITY);
            self.exif.iter().try_for_each(|exif| encoder.add_exif_metadata(exif))?;
            let width = self.width.try_into()?;
            let height = self.height.try_into()?;
            encoder.encode(&self.bytes, width, height, jpeg_encoder::ColorType::Rgb)?;
            return Ok((file, Format::Jpeg));
        }
        let mut encoder =
            png::Encoder::new(&mut file, self.width.try_into()?, self.height.try_into()?);
        encoder.set_color(match self.channels() {
            1 => png::ColorType::Grayscale,
            2 => png::ColorType::GrayscaleAlpha,
            3 => png::ColorType::Rgb,
            _ => png::ColorType::Rgba,
        });
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.bytes)?;
        writer.finish()?;
        Ok((file, Format::Png))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(30))]
        #[test]
        fn a_plain_picture_is_new_each_time_and_looks_the_same(
            width in 64..150usize, height in 64..150usize, level: u8, channels in 1..=4usize, is_png: bool
        ) {
            let was = if is_png { Format::Png } else { Format::Jpeg };
            let sent = || {
                let mut pixels = Pixels { width, height, bytes: vec![level; width * height * channels], exif: None };
                pixels.alter();
                let (file, format) = pixels.encode(was).unwrap();
                Pixels::decode(&file, format).unwrap()
            };
            let first = sent();
            let second = sent();
            prop_assert_eq!((first.width, first.height, first.channels()), (width, height, channels));
            prop_assert!(first.bytes != second.bytes);
            prop_assert!(first.bytes.iter().all(|own| own.abs_diff(level) <= 3));
        }
    }
}
