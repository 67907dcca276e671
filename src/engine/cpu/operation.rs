//! What each kind of block implements on the CPU.

use super::pass::Pass;
use super::workspace::Workspace;
use anyhow::Result;

pub trait Operation {
    /// Takes the workspace's inputs, and leaves its result in `workspace.products`, a row for each token.
    fn forward(&mut self, workspace: &mut Workspace, pass: &mut Pass) -> Result<()>;

    /// A copy of what a recurrent operation carries from token to token.
    fn save_state(&self) -> Vec<Vec<f32>> {
        Vec::new()
    }

    fn restore_state(&mut self, _state: &[Vec<f32>]) {}
}
