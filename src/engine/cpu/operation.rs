//! What each kind of block implements on the CPU.

use super::pass::Pass;
use super::workspace::Workspace;
use anyhow::Result;

pub trait Operation {
    /// Takes the workspace's inputs, and leaves its result in `workspace.products`, a row for each token.
    fn forward(&mut self, workspace: &mut Workspace, pass: &mut Pass) -> Result<()>;
}
