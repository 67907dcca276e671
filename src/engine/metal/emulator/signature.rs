//! A kernel's parameters, read from its source. Their attributes say what Metal would pass to each.

use anyhow::{Context, Result, bail};

/// The line that is replaced by a stand-in for Metal's standard library.
pub const INCLUDE: &str = "#include <metal_stdlib>";
const TENSOR_INCLUDES: &str =
    "#include <metal_tensor>\n#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>";

/// `source` with stand-ins for Metal's libraries. `standard_library` is the stand-in that differs
/// between the CPU and CUDA.
pub fn with_stand_ins(source: &str, standard_library: &str) -> String {
    let source = source.replacen(INCLUDE, standard_library, 1);
    source.replacen(TENSOR_INCLUDES, include_str!("tensor_ops.h"), 1)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Buffer(usize),
    ThreadgroupMemory,
    ThreadgroupPosition,
    ThreadsPerThreadgroup,
    ThreadPosition,
    ThreadIndex,
    SimdgroupIndex,
    Lane,
}

#[derive(Debug, PartialEq)]
pub struct Parameter {
    /// The type as it is written, without the `&` of a reference.
    pub type_name: String,
    pub is_reference: bool,
    pub role: Role,
}

/// The parameters of `kernel`, whose name may include template arguments.
pub fn parameters(source: &str, kernel: &str) -> Result<Vec<Parameter>> {
    let name = kernel.split('<').next().unwrap_or(kernel);
    let list = source
        .split_once(&format!("kernel void {name}("))
        .and_then(|(_, rest)| rest.split_once(") {"))
        .with_context(|| format!("the source has no kernel {name}"))?
        .0;
    let mut buffers = 0;
    let mut parameter = |text: &str| {
        let (declaration, attribute) = text.split_once("[[").unwrap_or((text, ""));
        let role = match attribute.trim().trim_end_matches("]]") {
            "threadgroup(0)" => Role::ThreadgroupMemory,
            "threadgroup_position_in_grid" => Role::ThreadgroupPosition,
            "threads_per_threadgroup" => Role::ThreadsPerThreadgroup,
            "thread_position_in_threadgroup" => Role::ThreadPosition,
            "thread_index_in_threadgroup" => Role::ThreadIndex,
            "simdgroup_index_in_threadgroup" => Role::SimdgroupIndex,
            "thread_index_in_simdgroup" => Role::Lane,
            // Metal numbers buffers in order unless told otherwise, and the host always binds them
            // in order.
            other if other.is_empty() || other == format!("buffer({buffers})") => {
                buffers += 1;
                Role::Buffer(buffers - 1)
            }
            other => bail!("the emulator cannot bind [[{other}]] of the kernel {name}"),
        };
        let written =
            declaration.trim().trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        let type_name = written.trim_end_matches([' ', '&']).to_owned();
        Ok(Parameter { type_name, is_reference: written.contains('&'), role })
    };
    list.split(',').map(&mut parameter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_get_their_roles_and_a_buffer_out_of_order_is_refused() {
        let source = "kernel void k(device float *a [[buffer(0)]],\n constant B & b, uint c[[thread_index_in_simdgroup]]) {}";
        let found = parameters(source, "k<1>").unwrap();
        let found: Vec<_> =
            found.iter().map(|each| (&*each.type_name, each.is_reference, each.role)).collect();
        assert_eq!(
            found,
            [
                ("device float *", false, Role::Buffer(0)),
                ("constant B", true, Role::Buffer(1)),
                ("uint", false, Role::Lane)
            ]
        );
        assert!(parameters(&source.replace("buffer(0)", "buffer(1)"), "k").is_err());
    }
}
