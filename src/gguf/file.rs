//! An open model: its header, and access to its tensors.

use super::{Keys, Metadata, TensorInfo, Value, header, shards};
use crate::support::{files, system};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// An open model whose header has been checked: every tensor lies inside its file.
pub struct Gguf {
    /// The model's files. A split model has several, with the first shard first.
    pub paths: Vec<PathBuf>,
    /// The file that holds each tensor.
    holders: BTreeMap<String, Arc<File>>,
    pub bytes: u64,
    pub metadata: Metadata,
    pub tensors: BTreeMap<String, TensorInfo>,
}

/// Reads parts of one tensor.
pub struct TensorReader {
    file: Arc<File>,
    offset: u64,
}

impl TensorReader {
    pub fn read(&self, skip_bytes: usize, buffer: &mut [u8]) -> Result<()> {
        system::read_exact_at(&self.file, buffer, self.offset + skip_bytes as u64)
            .context("cannot read the model's weights")
    }
}

impl Gguf {
    /// Opens a model. For a split model, `path` may be any of its shards.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, Keys::All)
    }

    pub fn open_with(path: &Path, keys: Keys) -> Result<Self> {
        with_other_shards(Self::open_one(path, keys)?, keys)
    }

    fn open_one(path: &Path, keys: Keys) -> Result<Self> {
        let name = path.display();
        let cannot_open = || format!("cannot open {name}; check the path and its permissions");
        let status = path.metadata().with_context(cannot_open)?;
        ensure!(status.is_file(), "{name} is not a file; give the path of a .gguf file");
        let file = Arc::new(File::open(path).with_context(cannot_open)?);
        let (metadata, tensors) = header::read(&*file, status.len(), keys)
            .with_context(|| format!("cannot use {name}"))?;
        let holders = tensors.keys().map(|name| (name.clone(), Arc::clone(&file))).collect();
        Ok(Self { paths: vec![path.to_owned()], holders, bytes: status.len(), metadata, tensors })
    }

    pub fn tensor(&self, name: &str) -> Result<&TensorInfo> {
        self.tensors
            .get(name)
            .with_context(|| format!("the file has no tensor {name}; download or convert it again"))
    }

    /// A reader for `tensor`, which must belong to this model.
    pub fn reader(&self, tensor: &TensorInfo) -> TensorReader {
        TensorReader { file: Arc::clone(&self.holders[&tensor.name]), offset: tensor.offset }
    }

    pub fn read(&self, tensor: &TensorInfo) -> Result<Vec<u8>> {
        let mut data = vec![0; tensor.bytes()];
        self.reader(tensor).read(0, &mut data)?;
        Ok(data)
    }

    pub fn parameters(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.elements() as u64).sum()
    }

    pub fn tensor_bytes(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.bytes() as u64).sum()
    }
}

/// The whole model that `opened` is a shard of. A model that is not split is returned as it is.
fn with_other_shards(opened: Gguf, keys: Keys) -> Result<Gguf> {
    let count_of = |shard: &Gguf, key| shard.metadata.optional(key, Value::as_count);
    let Some(count @ 2..) = count_of(&opened, "split.count")? else { return Ok(opened) };
    let path = &opened.paths[0];
    let name = files::name_of(&opened.paths[0]);
    let names = shards::siblings(&name).filter(|names| names.len() == count).with_context(|| {
        format!("{name} is one of {count} shards, and its name does not lead to the others; name them as in NAME-00001-of-{count:05}.gguf")
    })?;
    let open = |(number, name): (usize, &String)| {
        let path = path.with_file_name(name);
        ensure!(path.exists(), "the shard {name} is missing; put all {count} shards in one folder");
        let shard = Gguf::open_one(&path, keys)?;
        ensure!(
            count_of(&shard, "split.no")? == Some(number)
                && count_of(&shard, "split.count")? == Some(count),
            "{name} is not shard {} of this model; download it again",
            number + 1
        );
        Ok(shard)
    };
    let mut whole = open((0, &names[0]))?;
    for shard in names.iter().enumerate().skip(1).map(open) {
        let shard = shard?;
        whole.bytes += shard.bytes;
        whole.paths.extend(shard.paths);
        whole.holders.extend(shard.holders);
        whole.tensors.extend(shard.tensors);
    }
    ensure!(
        count_of(&whole, "split.tensors.count")?.is_none_or(|count| count == whole.tensors.len()),
        "the shards of {name} do not add up to one model; download them again"
    );
    Ok(whole)
}
