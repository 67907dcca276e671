//! The parameters of compiled CUDA kernels, as their PTX declares them.

use anyhow::{Context, Result, ensure};
use std::collections::HashMap;

/// For each kernel, the size in bytes of each parameter.
pub struct Signatures(HashMap<String, Vec<usize>>);

impl Signatures {
    pub fn read(ptx: &str) -> Result<Self> {
        let read = |entry: &str| {
            signature(entry).with_context(|| {
                let name = entry.lines().next().unwrap_or_default();
                format!("the compiler's PTX for {name} is not understood; use --kernels portable")
            })
        };
        ptx.split(".entry ").skip(1).map(read).collect::<Result<_>>().map(Self)
    }

    /// Fails unless `values` has one value of exactly the right size for each of the kernel's
    /// parameters.
    pub fn check(&self, kernel: &str, values: &[&[u8]]) -> Result<()> {
        let wanted = self.0.get(kernel).with_context(|| format!("{kernel} was not compiled"))?;
        let given = values.iter().map(|value| value.len());
        ensure!(
            given.clone().eq(wanted.iter().copied()),
            "the kernel {kernel} takes parameters of {wanted:?} bytes, and was given {:?}; this is a bug, so use --kernels portable",
            given.collect::<Vec<_>>()
        );
        Ok(())
    }
}

/// Parses a kernel's name and parameter sizes from `entry`, which starts with the name.
fn signature(entry: &str) -> Option<(String, Vec<usize>)> {
    let (name, rest) = entry.split_once('(')?;
    let (parameters, _) = rest.split_once(')')?;
    let parameters = parameters.split_terminator(',').filter(|text| !text.trim().is_empty());
    Some((name.trim().to_owned(), parameters.map(parameter_bytes).collect::<Option<_>>()?))
}

/// The size of a parameter such as `.param .u32 a` or `.param .align 8 .b8 b[168]`.
fn parameter_bytes(declaration: &str) -> Option<usize> {
    let bits_of_type = |word: &str| {
        word.strip_prefix('.')?.strip_prefix(['b', 's', 'u', 'f'])?.parse::<usize>().ok()
    };
    let bits = declaration.split_whitespace().find_map(bits_of_type)?;
    let count: usize = match declaration.split_once('[') {
        Some((_, rest)) => rest.split_once(']')?.0.parse().ok()?,
        None => 1,
    };
    Some(bits / 8 * count)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "
.visible .entry embed(
	.param .align 8 .b8 embed_param_0[168],
	.param .u64 .ptr .align 1 embed_param_1,
	.param .f32 embed_param_2
)
.maxntid 256, 1, 1
{ ret; }
.func (.param .b32 result) helper(.param .b64 value) { ret; }
.visible .entry idle()
{ ret; }";

    #[test]
    fn arguments_must_have_the_number_and_sizes_of_the_parameters() {
        let signatures = Signatures::read(PTX).unwrap();
        let fits = |kernel, sizes: &[usize]| {
            let values: Vec<_> = sizes.iter().map(|size| &[0; 200][..*size]).collect();
            signatures.check(kernel, &values).is_ok()
        };
        assert!(fits("embed", &[168, 8, 4]) && fits("idle", &[]));
        for sizes in [&[164, 8, 4][..], &[168, 4, 8], &[168, 8], &[168, 8, 4, 4]] {
            assert!(!fits("embed", sizes), "{sizes:?}");
        }
        assert!(!fits("helper", &[8]));
    }

    #[test]
    fn a_parameter_of_unknown_size_is_an_error() {
        assert!(Signatures::read(&PTX.replace(".f32", ".texref")).is_err());
    }
}
