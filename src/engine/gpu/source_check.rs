//! Checks each struct of kernel arguments against the kernels' sources. This needs no GPU.

const CUDA: &str = concat!(
    include_str!("../cuda/kernels/experts.cu"),
    include_str!("../cuda/kernels/recurrent.cu"),
    include_str!("../cuda/kernels/stream.cu"),
);
const METAL: &str = concat!(
    include_str!("../metal/kernels/experts.metal"),
    include_str!("../metal/kernels/recurrent.metal"),
    include_str!("../metal/kernels/stream.metal"),
);

/// A field's name, and its type in Rust.
type Field<'a> = (&'a str, &'a str);

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// The fields of the struct `name`, if `kernel` takes it and they all have 32 bits.
fn declared_fields<'a>(source: &'a str, kernel: &str, name: &str) -> Option<Vec<Field<'a>>> {
    let parameters = between(source, &format!("KERNEL {kernel}("), ") {")
        .or_else(|| between(source, &format!("kernel void {kernel}("), ") {"))?;
    parameters.split_whitespace().find(|word| *word == name)?;
    let lines = between(source, &format!("struct {name} {{"), "};")?.lines().map(str::trim);
    let field = |line: &'a str| match line.strip_suffix(';')?.split_once(' ')? {
        ("int" | "uint", field) => Some((field, "u32")),
        ("float", field) => Some((field, "f32")),
        _ => None,
    };
    lines.filter(|line| !line.is_empty() && !line.starts_with("//")).map(field).collect()
}

/// Whether both sources declare the struct with these fields. The same 32-bit fields in the same
/// order have the same layout in Rust, CUDA and Metal.
pub fn is_declared(kernel: &str, name: &str, fields: &[Field]) -> bool {
    [CUDA, METAL]
        .iter()
        .all(|source| declared_fields(source, kernel, name).as_deref() == Some(fields))
}

#[test]
fn another_order_type_number_of_fields_or_kernel_is_found_out() {
    let [width, used] = [("width", "u32"), ("used", "u32")];
    assert!(is_declared("spread_rows", "SpreadRows", &[width, used]));
    for fields in [&[used, width][..], &[width, ("used", "f32")], &[width], &[width, used, used]] {
        assert!(!is_declared("spread_rows", "SpreadRows", fields), "{fields:?}");
    }
    assert!(!is_declared("mix_experts", "SpreadRows", &[width, used]));
}
