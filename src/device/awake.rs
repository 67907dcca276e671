//! Keeps the machine from sleeping, where the system offers a way.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

pub struct KeepAwake(Option<Child>);

impl KeepAwake {
    /// Starts the system's helper, which blocks sleep for as long as `cat` runs. `cat` ends when
    /// our end of its pipe closes.
    pub fn start() -> Self {
        let (helper, arguments) = super::os::KEEP_AWAKE;
        let mut command = Command::new(helper);
        command.args(arguments).arg("cat").process_group(0);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
    }
}

impl Drop for KeepAwake {
    fn drop(&mut self) {
        if let Some(helper) = &mut self.0 {
            helper.kill().ok();
            helper.wait().ok();
        }
    }
}
