//! A checkpoint that the user named, with no catalog entry.

use super::checkpoint::Configured;
use super::files::{CONFIG, CheckpointFiles};
use crate::catalog::family::Layout;
use crate::catalog::hub;
use crate::catalog::hub::HubFile;
use crate::catalog::recipe::Variant;
use crate::support::files;
use crate::support::monitor::Monitor;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

const DEFAULT_VARIANT: Variant = Variant::Q4_0;

pub struct OwnCheckpoint {
    /// The folder's name, or the repository's.
    title: String,
    pub variant: Variant,
    /// A folder is opened at once, and a repository only when it has been downloaded.
    folder: Option<Box<Configured>>,
}

/// Whether `--model` names a folder or a whole repository, and so leaves the quantization open.
pub fn names_checkpoint(typed: &str) -> bool {
    match hub::address(typed) {
        Some(address) => {
            // A revision may hold slashes of its own.
            let name = address.split('@').next().unwrap_or(address);
            !address.contains(':') && name.trim_end_matches('/').split('/').count() == 2
        }
        None => Path::new(typed).is_dir(),
    }
}

/// `tuned-8bit`, as results name a conversion of the folder `tuned`.
fn folder_and_variant(typed: &str) -> Option<(&str, Variant)> {
    let (folder, suffix) = typed.rsplit_once('-').filter(|_| !Path::new(typed).exists())?;
    let variant = Variant::parse(suffix)?;
    Path::new(folder).join(CONFIG).is_file().then_some((folder, variant))
}

impl OwnCheckpoint {
    /// `None` if `typed` names something else. Nothing is fetched.
    pub fn parse(typed: &str) -> Result<Option<Self>> {
        let whole = names_checkpoint(typed).then_some((typed, DEFAULT_VARIANT));
        let Some((place, variant)) = whole.or_else(|| folder_and_variant(typed)) else {
            return Ok(None);
        };
        if let Some(address) = hub::address(place) {
            let repo = address.trim_end_matches('/');
            HubFile::new(repo, CONFIG, None)?;
            return Ok(Some(Self { title: repo.to_owned(), variant, folder: None }));
        }
        let path = Path::new(place);
        let opened = CheckpointFiles::in_folder(path)
            .and_then(Configured::open)
            .with_context(|| format!("cannot convert {place}"))?;
        // `.` and `..` have no name of their own.
        let named = if path.file_name().is_some() { path.to_owned() } else { path.canonicalize()? };
        Ok(Some(Self { title: files::name_of(&named), variant, folder: Some(opened.into()) }))
    }

    pub fn model_name(&self) -> String {
        format!("{}-{}", self.title, self.variant.suffix())
    }

    /// The repository, unless its weights are in the cache.
    pub fn missing_repo(&self) -> Result<Option<&str>> {
        if self.folder.is_some() {
            return Ok(None);
        }
        let config = HubFile::new(&self.title, CONFIG, None)?.cached()?;
        let cached = config.map(|config| CheckpointFiles::in_folder(files::folder_of(&config)));
        Ok(cached.is_none_or(|files| files.is_err()).then_some(&self.title))
    }

    /// The files in its folder, or those of its repository that are cached.
    pub fn paths(&self) -> Vec<PathBuf> {
        match &self.folder {
            Some(folder) => folder.checkpoint.files.paths().map(Path::to_owned).collect(),
            None => hub::cached_paths(&self.title),
        }
    }

    pub fn layout(&self) -> Result<Layout> {
        let folder = self.folder.as_ref().context("the checkpoint is not downloaded yet")?;
        folder.layout(&self.title, self.variant)
    }

    /// A text that changes with the checkpoint. `None` for a repository that was never fetched.
    pub fn identity(&self) -> Result<Option<String>> {
        if let Some(folder) = &self.folder {
            return Ok(Some(folder.checkpoint.stamp.clone()));
        }
        // The folder of a cached file is named after its revision.
        let config = HubFile::new(&self.title, CONFIG, None)?.cached()?;
        Ok(config.map(|config| files::name_of(files::folder_of(&config))))
    }

    /// Downloads if need be, and only then asks `path` where the file belongs.
    pub fn convert(&self, path: impl FnOnce() -> Result<PathBuf>, monitor: &Monitor) -> Result<()> {
        let convert = || {
            let downloaded;
            let opened = match &self.folder {
                Some(folder) => &**folder,
                None => {
                    downloaded =
                        Configured::open(CheckpointFiles::download(&self.title, monitor)?)?;
                    &downloaded
                }
            };
            let layout = opened.layout(&self.title, self.variant)?;
            opened.checkpoint.convert(&self.model_name(), layout, &path()?, monitor)
        };
        convert().with_context(|| format!("cannot convert {}", self.title))
    }
}
