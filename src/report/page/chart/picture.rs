//! Draws a chart as a PNG picture, with a font of its own, so that it needs none on the machine.

use super::png_file::Png;
use anyhow::{Context, Result};
use regex::{Captures, Regex};
use resvg::tiny_skia::{Color, Pixmap, Transform};
use resvg::usvg::{FontdbResolver, Group, Node, Options, Resolvers, Tree, fontdb};
use std::sync::{Arc, LazyLock};

const FONT_FAMILY: &str = "DejaVu Sans";
/// Twice the chart's own size is sharp on a phone's screen.
const SCALE: f32 = 2.0;
const MOST_PIXELS_HIGH: f32 = 16_000.0;

static FONTS: LazyLock<Arc<fontdb::Database>> = LazyLock::new(|| {
    let mut fonts = own_fonts();
    // They supply the scripts that DejaVu lacks, such as Chinese.
    fonts.load_system_fonts();
    fonts.set_sans_serif_family(FONT_FAMILY);
    Arc::new(fonts)
});

fn own_fonts() -> fontdb::Database {
    let mut fonts = fontdb::Database::new();
    for font in [dejavu::sans::regular(), dejavu::sans::bold()] {
        fonts.load_font_source(fontdb::Source::Binary(Arc::new(font)));
    }
    fonts.set_sans_serif_family(FONT_FAMILY);
    fonts
}

/// `style` with each variable replaced by its value, since resvg knows no variables.
pub fn without_variables(style: &str) -> String {
    let usage = Regex::new(r"var\((--\w+)\)").expect("a fixed pattern");
    let value = |found: &Captures| {
        let after_name = style.split_once(&format!("{}:", &found[1])).unwrap_or_default().1;
        after_name.split(';').next().unwrap_or_default().trim().to_owned()
    };
    // A definition that was left in would make resvg skip the rest of its rule.
    let definition = Regex::new(r"--\w+:[^;]*;").expect("a fixed pattern");
    definition.replace_all(&usage.replace_all(style, value), "").into_owned()
}

pub fn png(svg: &str) -> Result<Png> {
    let tree = lay_out(svg, FONTS.clone())?;
    let pixels = draw(&tree)?;
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, pixels.width(), pixels.height());
    encoder.set_color(png::ColorType::Rgba);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.data())?;
    writer.finish()?;
    Ok(Png { file, missing_characters: missing_characters(tree.root()) })
}

fn lay_out(svg: &str, fonts: Arc<fontdb::Database>) -> Result<Tree> {
    let font = FontdbResolver::new(move || fonts);
    let resolvers = Resolvers { font: &font, ..Resolvers::default() };
    Ok(Tree::from_str(svg, &Options::default(), &resolvers)?)
}

fn missing_characters(group: &Group) -> String {
    /// In every font, this glyph is the box that stands for a character it lacks.
    const MISSING_GLYPH: u32 = 0;
    let of_node = |node: &Node| match node {
        Node::Group(inner) => missing_characters(inner),
        Node::Text(text) => (text.layouted().iter())
            .flat_map(|span| &span.positioned_glyphs)
            .filter(|glyph| glyph.id.0 == MISSING_GLYPH)
            .map(|glyph| glyph.text.as_str())
            .collect(),
        Node::Path(_) | Node::Image(_) => String::new(),
    };
    group.children().iter().map(of_node).collect()
}

fn draw(tree: &Tree) -> Result<Pixmap> {
    let size = tree.size();
    let scale = SCALE.min(MOST_PIXELS_HIGH / size.height());
    let [width, height] = [size.width(), size.height()].map(|side| (side * scale).ceil() as u32);
    let mut pixels = Pixmap::new(width, height).context("it has no size")?;
    pixels.fill(Color::WHITE);
    resvg::render(tree, Transform::from_scale(scale, scale), &mut pixels.as_mut());
    Ok(pixels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_drawn_in_its_colour_on_a_machine_with_no_fonts() {
        let style = without_variables(
            "svg { --ink: #f00; font: 20px system-ui, sans-serif; fill: var(--ink); }",
        );
        let svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="60" height="30"><style>{style}</style><text y="20">Hi†</text></svg>"#
        );
        let pixels = draw(&lay_out(&svg, Arc::new(own_fonts())).unwrap()).unwrap();
        let red = pixels.pixels().iter().filter(|pixel| pixel.red() == 255 && pixel.green() == 0);
        assert!(red.count() > 100);
    }
}
