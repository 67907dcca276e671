//! A picture for a prompt: one of our own, a file, or the bytes of a data URL.

use super::pixels::{Format, Pixels};
use crate::support::{files, hash, text, units};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use imagesize::ImageType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: usize = 25_000_000;
/// Enough for a phone's 50-megapixel photos.
const MAX_PIXELS: usize = 64_000_000;
const MAX_SIDE_PIXELS: usize = 16_384;
const SMALLEST_OWN_SIDE_PIXELS: usize = 32;

/// What a result says of the picture that `--image` adds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ImageSource {
    /// Null for a picture of bench's own.
    pub file: Option<String>,
    pub width: usize,
    pub height: usize,
}

impl ImageSource {
    pub fn size(&self) -> String {
        format!("{}x{}", self.width, self.height)
    }

    pub fn longer_side(&self) -> usize {
        self.width.max(self.height)
    }

    /// What `--image` takes for it, with a path cut to the file's name.
    pub fn typed(&self) -> String {
        self.file.clone().unwrap_or_else(|| self.size())
    }
}

enum Origin {
    Drawn,
    /// The file is read again for each run, so that a large set of examples does not keep all its
    /// pictures in memory.
    File(PathBuf),
    Bytes(Vec<u8>),
}

pub struct Image {
    origin: Origin,
    format: Format,
    pub source: ImageSource,
    /// The hash of the file's bytes. For a picture that bench draws, the hash of its size.
    pub sha256: String,
}

impl Image {
    /// Reads one `--image`: a file's path, or `WIDTHxHEIGHT`.
    pub fn parse(typed: &str) -> Result<Self> {
        let sides = typed.split_once(['x', 'X', '×']).filter(|_| !Path::new(typed).exists());
        let side = |pixels: &str| pixels.trim().parse().ok();
        let Some((width, height)) = sides.and_then(|(width, height)| side(width).zip(side(height)))
        else {
            ensure!(
                !typed.contains("://"),
                "--image fetches nothing; download the picture, and give its path"
            );
            ensure!(
                Path::new(typed).is_file(),
                "there is no picture named \"{}\"; give a file's path, or a size such as 512x512 for one of ours",
                text::excerpt(typed)
            );
            return Self::of_file(typed.into());
        };
        check_size(width, height).with_context(|| format!("cannot draw a picture of {typed}"))?;
        ensure!(
            width.min(height) >= SMALLEST_OWN_SIDE_PIXELS,
            "--image {typed} is too small; give each side {SMALLEST_OWN_SIDE_PIXELS} pixels or more"
        );
        let source = ImageSource { file: None, width, height };
        let sha256 = hash::sha256(source.size().as_bytes());
        Ok(Self { origin: Origin::Drawn, format: Format::Jpeg, source, sha256 })
    }

    /// Reads what a conversation gives for a picture: a data URL, bare Base64, or a path that starts from `folder`.
    pub fn referenced(reference: &str, folder: &Path) -> Result<Self> {
        let of_base64 =
            |data: &str| BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
        let of_bytes = |bytes: Vec<u8>| Self::of(&bytes.clone(), Origin::Bytes(bytes));
        if let Some(url) = reference.strip_prefix("data:") {
            let bytes = url.split_once(";base64,").and_then(|(_, data)| of_base64(data).ok());
            return of_bytes(bytes.context(
                "a picture's data URL is not in Base64; write it as data:image/png;base64,…",
            )?);
        }
        let path = reference.strip_prefix("file://").unwrap_or(reference);
        ensure!(
            !path.contains("://"),
            "it gives a picture by a URL, and bench fetches nothing; download the picture, and give its path"
        );
        match (folder.join(path), of_base64(path)) {
            (path, _) if path.is_file() => Self::of_file(path),
            (_, Ok(bytes)) if imagesize::image_type(&bytes).is_ok() => of_bytes(bytes),
            _ => bail!(
                "its picture \"{}\" is not a file; give a path that starts from this file's folder, or a data URL",
                text::excerpt(reference)
            ),
        }
    }

    fn of_file(path: PathBuf) -> Result<Self> {
        let name = files::name_of(&path);
        let read = read_file(&path).and_then(|bytes| Self::of(&bytes, Origin::File(path)));
        let image = read.with_context(|| format!("cannot use the picture {name}"))?;
        Ok(Self { source: ImageSource { file: Some(name), ..image.source }, ..image })
    }

    /// Looks only at the header, so a picture that is too large is refused before it is decoded.
    fn of(bytes: &[u8], origin: Origin) -> Result<Self> {
        let format = match imagesize::image_type(bytes) {
            Ok(ImageType::Png) => Format::Png,
            Ok(ImageType::Jpeg) => Format::Jpeg,
            Ok(ImageType::Webp) => Format::Webp,
            _ => bail!("it is not a PNG, JPEG or WebP picture; save it as one of those"),
        };
        let size = imagesize::blob_size(bytes).ok().filter(|size| size.width.min(size.height) > 0);
        let size = size.context("it is damaged, and gives no size; save it again")?;
        check_size(size.width, size.height)?;
        let source = ImageSource { file: None, width: size.width, height: size.height };
        Ok(Self { origin, format, source, sha256: hash::sha256(bytes) })
    }

    pub fn path(&self) -> Option<&Path> {
        if let Origin::File(path) = &self.origin { Some(path) } else { None }
    }

    /// An upper bound on the picture's tokens in the models that we know. Some scale a small
    /// picture up, and cut it into tiles.
    pub fn most_tokens(&self) -> usize {
        const PIXELS_FOR_A_TOKEN: usize = 28 * 28;
        (self.source.width * self.source.height / PIXELS_FOR_A_TOKEN).clamp(1200, 4096) + 100
    }

    /// The picture as a data URL of a PNG or a JPEG, which every engine reads. `is_altered` changes
    /// a few pixels, so that no cache has seen it.
    pub fn data_url(&self, is_altered: bool) -> Result<String> {
        let stored = match &self.origin {
            Origin::Drawn => None,
            Origin::Bytes(bytes) => Some(Cow::from(bytes)),
            Origin::File(path) => {
                let bytes = read_file(path).ok().filter(|bytes| hash::sha256(bytes) == self.sha256);
                Some(Cow::from(bytes.with_context(|| {
                    format!("the picture {} changed or went away during the study; leave it alone until the end", self.source.typed())
                })?))
            }
        };
        let (file, format) = match stored {
            Some(file) if !is_altered && self.format != Format::Webp => {
                (file.into_owned(), self.format)
            }
            stored => {
                let mut pixels = match stored {
                    None => Pixels::landscape(self.source.width, self.source.height),
                    Some(file) => Pixels::decode(&file, self.format).map_err(|cause| {
                        anyhow::anyhow!(
                            "the picture {} is damaged ({cause}); save it again",
                            self.source.typed()
                        )
                    })?,
                };
                if is_altered {
                    pixels.alter();
                }
                pixels.encode(self.format)?
            }
        };
        let kind = if format == Format::Png { "png" } else { "jpeg" };
        Ok(format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(file)))
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_FILE_BYTES,
        "it is over the limit of {}; scale it down, as an app would",
        units::bytes(MAX_FILE_BYTES as u64)
    );
    Ok(bytes)
}

fn check_size(width: usize, height: usize) -> Result<()> {
    ensure!(
        width.max(height) <= MAX_SIDE_PIXELS && width * height <= MAX_PIXELS,
        "its {width}x{height} pixels are over the limit of {} million, or of {MAX_SIDE_PIXELS} on a side; scale it down, as an app would",
        MAX_PIXELS / 1_000_000
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn png() -> Vec<u8> {
        Pixels::landscape(40, 30).encode(Format::Png).unwrap().0
    }

    fn refusal(image: Result<Image>) -> String {
        format!("{:#}", image.err().unwrap())
    }

    #[test]
    fn a_path_a_data_url_and_bare_base64_give_one_picture_which_is_sent_as_it_is() {
        let folder = crate::testing::file_tree([("a b.png", png())]);
        let base64 = BASE64_STANDARD.encode(png());
        let url = format!("data:image/png;base64,{base64}");
        for reference in ["a b.png", "file://a b.png", &url, &base64] {
            let image = Image::referenced(reference, folder.path()).unwrap();
            assert_eq!(
                (image.source.size().as_str(), &image.sha256),
                ("40x30", &hash::sha256(&png()))
            );
            assert_eq!(image.data_url(false).unwrap(), url);
            assert_ne!(image.data_url(true).unwrap(), url);
        }
    }

    #[test]
    fn webp_and_our_own_go_as_jpeg_of_their_size() {
        let mut webp = Vec::new();
        image_webp::WebPEncoder::new(&mut webp)
            .encode(&[9; 40 * 33 * 3], 40, 33, image_webp::ColorType::Rgb8)
            .unwrap();
        for image in [Image::of(&webp.clone(), Origin::Bytes(webp)), Image::parse("40x33")] {
            let sent =
                Image::referenced(&image.unwrap().data_url(false).unwrap(), Path::new("")).unwrap();
            assert_eq!((sent.format, sent.source.size().as_str()), (Format::Jpeg, "40x33"));
        }
    }

    #[test]
    fn what_cannot_be_sent_is_refused_with_its_cause() {
        let mut huge = png();
        huge[16..24].copy_from_slice(&[0, 0, 0x30, 0, 0, 0, 0x30, 0]);
        let folder = crate::testing::file_tree([
            ("huge.png", huge),
            ("text.png", b"no picture at all".into()),
            ("a.png", png()),
        ]);
        for (reference, words) in [
            ("huge.png", "12288x12288 pixels are over the limit"),
            ("text.png", "not a PNG, JPEG or WebP"),
            ("gone.png", "is not a file"),
            ("https://pictures.invalid/a.png", "fetches nothing"),
            ("data:image/png,raw", "not in Base64"),
        ] {
            assert!(
                refusal(Image::referenced(reference, folder.path())).contains(words),
                "{reference}"
            );
        }
        assert!(refusal(Image::parse("99999999999x99999999999")).contains("over the limit"));
        let image = Image::referenced("a.png", folder.path()).unwrap();
        std::fs::write(folder.path().join("a.png"), "other").unwrap();
        assert!(image.data_url(false).unwrap_err().to_string().contains("changed"));
    }
}
