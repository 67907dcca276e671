//! From a file's name to a checked copy on this machine.

use super::cache::{Download, HubFile, Snapshot, WITHOUT_DOWNLOAD};
use super::environment::offline_variable;
#[cfg(feature = "download")]
use super::{client::Client, remote, staging};
use crate::support::monitor::Monitor;
use anyhow::{Context, Result};

impl HubFile {
    pub fn fetch(&self, monitor: &Monitor) -> Result<Download> {
        // Whoever names a branch wants what it holds now.
        let names_a_branch = self.repo.revision.is_some() && self.repo.commit().is_none();
        let offline = offline_variable();
        if let Some(snapshot) = self.snapshot()?.filter(|_| !names_a_branch || offline.is_some()) {
            return self.checked(snapshot);
        }
        let stand_in = self.nearest_snapshot()?;
        let Some(variable) = offline else { return self.download(stand_in, monitor) };
        let stand_in = stand_in.with_context(|| {
            format!(
                "{self} is not cached, and {variable} is set; unset it, or run `bench pull` while online; {WITHOUT_DOWNLOAD}"
            )
        })?;
        self.make_do_with(stand_in, &format!("{variable} is set"), monitor)
    }

    fn make_do_with(&self, copy: Snapshot, cause: &str, monitor: &Monitor) -> Result<Download> {
        monitor.warn(format!(
            "using the cached {}, which may not be the latest: {cause}",
            self.origin(Some(&copy.commit))
        ));
        self.checked(copy)
    }

    /// `stand_in` serves if the hub does not answer at once.
    #[cfg(feature = "download")]
    fn download(&self, stand_in: Option<Snapshot>, monitor: &Monitor) -> Result<Download> {
        let client = Client::new(monitor)?;
        let remote = match stand_in {
            None => remote::describe(&client, self)
                .map_err(|fault| remote::explain(&client, self, fault))?,
            Some(stand_in) => match remote::describe(&client.in_a_hurry(), self) {
                Ok(remote) => remote,
                Err(fault) => return self.make_do_with(stand_in, &fault.to_string(), monitor),
            },
        };
        staging::download(&client, self, &remote)
    }

    #[cfg(not(feature = "download"))]
    fn download(&self, stand_in: Option<Snapshot>, monitor: &Monitor) -> Result<Download> {
        let stand_in = stand_in.with_context(|| {
            format!(
                "this build cannot download {self}; give a file's path, or build with the feature `download`; {WITHOUT_DOWNLOAD}"
            )
        })?;
        self.make_do_with(stand_in, "this build cannot download", monitor)
    }
}
