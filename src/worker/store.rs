//! Receives a model from the harness, and keeps it only if its hash is right.

use crate::cache;
use crate::protocol::{StoreRequest, Stored};
use crate::support::{files, hash};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use std::fs;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

pub fn receive(request: &StoreRequest) -> Result<Stored> {
    receive_in(&cache::folder()?.join("sent"), request)
}

fn receive_in(cache: &Path, request: &StoreRequest) -> Result<Stored> {
    let is_one_name =
        |name: &String| Path::new(name).file_name().is_some_and(|last| last == name.as_str());
    ensure!(
        is_one_name(&request.folder) && is_one_name(&request.name),
        "`folder` and `name` must be plain names"
    );
    let path = cache.join(&request.folder).join(&request.name);
    let is_right =
        |path: &Path| hash::sha256_file(path).is_ok_and(|sha256| sha256 == request.sha256);
    let partial = path.with_added_extension("partial");
    let Some(data) = &request.data else {
        let received_bytes = partial.metadata().map_or(0, |status| status.len());
        return Ok(Stored { path: is_right(&path).then_some(path), received_bytes });
    };

    let part = BASE64_STANDARD.decode(data)?;
    let folder = files::folder_of(&path);
    let note = |file: &Path| cache::note_file(folder, files::name_of(file).as_ref());
    let write = || {
        fs::create_dir_all(folder)?;
        note(&partial)?;
        let mut file = File::options()
            .create(true)
            .write(true)
            .truncate(request.offset == 0)
            .open(&partial)?;
        file.seek(SeekFrom::Start(request.offset))?;
        file.write_all(&part)?;
        anyhow::Ok(file)
    };
    let file = write()
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .context("cannot write to the device's cache; make room, or set BENCH_CACHE there")?;
    if request.offset.saturating_add(part.len() as u64) < request.bytes {
        return Ok(Stored::default());
    }
    file.sync_all()?;
    if !is_right(&partial) {
        fs::remove_file(&partial)?;
        bail!(
            "{} arrived damaged; try again, with a command that passes bytes unchanged",
            request.name
        );
    }
    fs::rename(&partial, &path)?;
    note(&path)?;
    Ok(Stored { path: Some(path), received_bytes: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_appears_only_whole_and_undamaged() {
        let cache = tempfile::tempdir().unwrap();
        let asking = StoreRequest {
            folder: "f".into(),
            name: "m".into(),
            bytes: 4,
            sha256: hash::sha256(b"abcd"),
            offset: 0,
            data: None,
        };
        let part = |offset, data: &str| {
            receive_in(
                cache.path(),
                &StoreRequest {
                    offset,
                    data: Some(BASE64_STANDARD.encode(data)),
                    ..asking.clone()
                },
            )
        };
        assert!(part(0, "ab").unwrap().path.is_none() && part(2, "cX").is_err());
        assert!(receive_in(cache.path(), &asking).unwrap().path.is_none());
        assert!(part(0, "ab").unwrap().path.is_none());
        assert_eq!(receive_in(cache.path(), &asking).unwrap().received_bytes, 2);
        let is_all_noted = || crate::cache::unproven_files(&cache.path().join("f")).is_empty();
        assert!(is_all_noted());
        assert!(part(2, "cd").unwrap().path.is_some() && is_all_noted());
        assert_eq!(
            fs::read(receive_in(cache.path(), &asking).unwrap().path.unwrap()).unwrap(),
            b"abcd"
        );
        assert!(
            receive_in(cache.path(), &StoreRequest { name: "../m".into(), ..asking.clone() })
                .is_err()
        );
    }
}
