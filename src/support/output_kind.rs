//! What the name of an output file says that it holds.

use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum OutputKind {
    Json,
    Html,
    Markdown,
    Csv,
    /// A kind that `bench` does not write, such as a picture or an office document.
    Other,
}

impl OutputKind {
    /// `None` if the name promises nothing, so that the file may hold any kind.
    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(Self::Json),
            "html" | "htm" => Some(Self::Html),
            "md" | "markdown" => Some(Self::Markdown),
            "csv" => Some(Self::Csv),
            "png" | "jpg" | "jpeg" | "gif" | "webp" | "avif" | "bmp" | "tif" | "tiff" | "svg"
            | "eps" | "pdf" | "doc" | "docx" | "rtf" | "tex" | "rst" | "xls" | "xlsx" | "ppt"
            | "pptx" | "odt" | "ods" | "tsv" | "jsonl" | "parquet" | "xml" | "yaml" | "yml"
            | "toml" | "zip" | "gz" => Some(Self::Other),
            _ => None,
        }
    }

    /// Whether a file of this kind may have this name.
    pub fn suits(self, path: &Path) -> bool {
        Self::of_name(path).is_none_or(|named| named == self)
    }
}
