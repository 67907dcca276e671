//! A chart as PNG. Builds that cannot draw one have this type too.

pub struct Png {
    pub file: Vec<u8>,
    /// The characters that are drawn as boxes, since no font on this machine has them.
    pub missing_characters: String,
}
