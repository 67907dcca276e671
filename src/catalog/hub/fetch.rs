//! From an address to a checked file on this machine.

use super::cache::{Download, HubFile, WITHOUT_DOWNLOAD};
use super::listing::is_offline;
use super::search;
use crate::support::hash;
use anyhow::{Context, Result, bail, ensure};

/// What follows `hf:`, if `typed` starts so.
pub fn address(typed: &str) -> Option<&str> {
    let (scheme, address) = typed.split_once(':')?;
    scheme.eq_ignore_ascii_case("hf").then_some(address)
}

impl HubFile {
    /// Reads `owner/repo/file`, or `owner/repo:TYPE`, which may ask the hub.
    pub fn parse(address: &str) -> Result<Self> {
        if let Some((repo, tag)) = address.split_once(':') {
            return search::by_tag(repo, tag);
        }
        match address.splitn(3, '/').collect::<Vec<_>>()[..] {
            [owner, repo, file] => Self::new(&format!("{owner}/{repo}"), file, None),
            _ => bail!(
                "hf:{address} names no file; write hf:owner/repo/file.gguf or hf:owner/repo:Q4_K_M"
            ),
        }
    }

    pub fn fetch(&self) -> Result<Download> {
        if let Some(download) = self.checked()? {
            return Ok(download);
        }
        ensure!(
            !is_offline(),
            "{self} is not cached, and HF_HUB_OFFLINE is set; unset it, or run `bench pull` while online; {WITHOUT_DOWNLOAD}"
        );
        match self.download()? {
            Some(download) => Ok(download),
            None => self
                .checked()?
                .with_context(|| format!("{self} did not arrive in the cache; try again")),
        }
    }

    /// The cached file, if there is one. Other programs fill this cache too, so a damaged file is
    /// left for its owner to remove.
    fn checked(&self) -> Result<Option<Download>> {
        let Some(snapshot) = self.snapshot_in(&self.repo_folder()?) else { return Ok(None) };
        let sha256 = hash::sha256_file(&snapshot.path)?;
        ensure!(
            snapshot.matches_hub_hash(&sha256)? != Some(false),
            "the cached {self} does not match the hub's hash (checksum), and was left as it is; to download it again, delete {}",
            snapshot.path.canonicalize()?.display()
        );
        Ok(Some(snapshot.into_download(sha256)))
    }

    /// Gives `None` where the cache turned out to have the contents already.
    #[cfg(feature = "download")]
    fn download(&self) -> Result<Option<Download>> {
        super::staging::download(self)
    }

    #[cfg(not(feature = "download"))]
    fn download(&self) -> Result<Option<Download>> {
        bail!(
            "this build cannot download {self}; give a file's path, or build with the feature `download`; {WITHOUT_DOWNLOAD}"
        )
    }
}
