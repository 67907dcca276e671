//! From an address to a checked file on this machine.

use super::cache::{Download, HubFile, WITHOUT_DOWNLOAD};
use super::listing::is_offline;
use super::search;
use crate::support::hash;
use crate::support::monitor::Monitor;
use anyhow::{Context, Result, bail, ensure};

/// What follows `hf:`, if `typed` starts so.
pub fn address(typed: &str) -> Option<&str> {
    let (scheme, address) = typed.split_once(':')?;
    scheme.eq_ignore_ascii_case("hf").then_some(address)
}

impl HubFile {
    pub fn fetch(&self, monitor: &Monitor) -> Result<Download> {
        if let Some(download) = self.checked()? {
            return Ok(download);
        }
        ensure!(
            !is_offline(),
            "{self} is not cached, and HF_HUB_OFFLINE is set; unset it, or run `bench pull` while online; {WITHOUT_DOWNLOAD}"
        );
        match self.download(monitor)? {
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
    fn download(&self, monitor: &Monitor) -> Result<Option<Download>> {
        super::staging::download(self, monitor)
    }

    #[cfg(not(feature = "download"))]
    fn download(&self, _: &Monitor) -> Result<Option<Download>> {
        bail!(
            "this build cannot download {self}; give a file's path, or build with the feature `download`; {WITHOUT_DOWNLOAD}"
        )
    }
}

/// What follows `hf:` in `--model`.
#[derive(Clone)]
pub enum HubAddress {
    File(HubFile),
    /// `owner/repo:Q4_K_M`, for which the hub has yet to be asked.
    Tag {
        repo: String,
        tag: String,
    },
}

impl HubAddress {
    /// Reads `owner/repo/file` or `owner/repo:TYPE`. It looks in the cache, and asks the hub nothing.
    pub fn parse(address: &str) -> Result<Self> {
        if let Some((repo, tag)) = address.split_once(':') {
            let unresolved = Self::Tag { repo: repo.to_owned(), tag: tag.to_owned() };
            return Ok(search::cached_by_tag(repo, tag)?.map_or(unresolved, Self::File));
        }
        match address.splitn(3, '/').collect::<Vec<_>>()[..] {
            [owner, repo, file] => {
                HubFile::new(&format!("{owner}/{repo}"), file, None).map(Self::File)
            }
            _ => bail!(
                "hf:{address} names no file; write hf:owner/repo/file.gguf or hf:owner/repo:Q4_K_M"
            ),
        }
    }

    pub fn resolve(&self) -> Result<HubFile> {
        match self {
            Self::File(file) => Ok(file.clone()),
            Self::Tag { repo, tag } => search::by_tag(repo, tag),
        }
    }
}
