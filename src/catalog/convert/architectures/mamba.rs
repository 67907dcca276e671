//! The keys of a Mamba-2 layer, which hybrid architectures share.

use crate::catalog::convert::config::{Config, count};
use crate::catalog::convert::description::Description;
use anyhow::Result;
use serde_json::json;

/// Two values of the key `layer_types`, each as transformers 5 and 4 spell it.
pub const MAMBA: [&str; 2] = ["linear_attention", "mamba"];
pub const ATTENTION: [&str; 2] = ["full_attention", "attention"];

/// `config` has Granite's names for the sizes.
pub fn set_keys(model: &mut Description, config: &Config, inner_size: usize) -> Result<()> {
    config.allow_only("mamba_conv_bias", &[json!(true)])?;
    config.allow_only("mamba_proj_bias", &[json!(false)])?;
    let unlimited =
        [json!([0.0, null]), json!([0, null]), json!([0.0, { "__float__": "Infinity" }])];
    config.allow_only("time_step_limit", &unlimited)?;
    model.set("ssm.inner_size", inner_size);
    for (ours, theirs) in [
        ("ssm.conv_kernel", "mamba_d_conv"),
        ("ssm.state_size", "mamba_d_state"),
        ("ssm.group_count", "mamba_n_groups"),
        ("ssm.time_step_rank", "mamba_n_heads"),
    ] {
        model.set(ours, config.required(theirs, count)?);
    }
    Ok(())
}
