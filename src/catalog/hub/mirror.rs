//! Downloads from mirrors that give a file's hash only in answer to HEAD.
//!
//! hf-hub looks for it in a ranged GET. This fills the same cache, with the same errors.

use super::HubFile;
use hf_hub::Cache;
use hf_hub::api::Progress;
use hf_hub::api::sync::ApiError;
use std::fs;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

pub fn download(
    file: &HubFile,
    url: &str,
    token: Option<&str>,
    cache: &Cache,
    mut progress: impl Progress,
) -> Result<(), ApiError> {
    let agent = ureq::builder().try_proxy_from_env(true).build();
    let request = |method| {
        token.iter().fold(agent.request(method, url), |request, token| {
            request.set("Authorization", &format!("Bearer {token}"))
        })
    };

    let head = request("HEAD").call().map_err(Box::new)?;
    // The hash and the commit become file names.
    let word = |name: &'static str| {
        let word = head.header(name).map(|value| value.trim_start_matches("W/").trim_matches('"'));
        word.filter(|word| {
            !word.is_empty()
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        })
        .ok_or(ApiError::MissingHeader(name))
    };
    let (hash, commit) = (word("x-linked-etag").or(word("etag"))?, word("x-repo-commit")?);
    let size: u64 = word("x-linked-size").or(word("content-length"))?.parse()?;

    let folder = cache.path().join(file.folder_name());
    let blob = folder.join("blobs").join(hash);
    let part_path = blob.with_extension("part");
    fs::create_dir_all(folder.join("blobs"))?;
    let mut part = File::options().create(true).append(true).open(&part_path)?;
    progress.init(size as usize, &file.file);

    let answer = request("GET")
        .set("Range", &format!("bytes={}-", part.metadata()?.len()))
        .call()
        .map_err(Box::new)?;
    if answer.status() != 206 {
        part.set_len(0)?;
    }
    progress.update(part.metadata()?.len() as usize);
    let (mut body, mut buffer) = (answer.into_reader().take(size), vec![0; 1 << 18]);
    while let count @ 1.. = body.read(&mut buffer)? {
        part.write_all(&buffer[..count])?;
        progress.update(count);
    }
    fs::rename(part_path, &blob)?;

    let link = folder.join("snapshots").join(commit).join(&file.file);
    fs::create_dir_all(crate::support::files::folder_of(&link))?;
    fs::remove_file(&link).ok();
    std::os::unix::fs::symlink(
        Path::new(&"../".repeat(1 + file.file.split('/').count())).join("blobs").join(hash),
        link,
    )?;
    Ok(cache.model(file.repo.clone()).create_ref(commit)?)
}
