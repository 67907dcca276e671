//! `--url`: one server, or several that the user has named.

use crate::backend::{check_url, key_variable_of};
use anyhow::{Result, ensure};
use itertools::Itertools;

const MAX_NAME_BYTES: usize = 40;

pub struct Server {
    pub name: Option<String>,
    pub url: String,
}

/// Reads each `URL` or `NAME=URL`.
pub fn parse(typed: &[String]) -> Result<Vec<Server>> {
    ensure!(
        !typed.is_empty(),
        "--backend server needs an address; add --url, as in http://127.0.0.1:11434/v1"
    );
    let servers = typed.iter().map(|typed| parse_one(typed)).collect::<Result<Vec<_>>>()?;
    let mut names = servers.iter().map(|server| server.name.as_deref());
    // Names that differ only in case or in a dash would share a key.
    let has_own_keys = names.clone().map(key_variable_of).all_unique();
    ensure!(
        servers.len() == 1 || (names.all(|name| name.is_some()) && has_own_keys),
        "several servers each need a name of their own; write --url plain=URL --url draft=URL"
    );
    Ok(servers)
}

/// The name and the rest, if `typed` starts with a name. A URL has an equals sign only after a slash or a question mark.
pub fn split_name(typed: &str) -> Option<(&str, &str)> {
    typed.split_once('=').filter(|(name, _)| !name.contains(['/', '?', ':']))
}

fn parse_one(typed: &str) -> Result<Server> {
    let Some((name, url)) = split_name(typed) else {
        return Ok(Server { name: None, url: check_url(typed)? });
    };
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter)),
        "a server's name takes up to {MAX_NAME_BYTES} letters, digits, dashes and underscores; write it as in --url plain=URL"
    );
    Ok(Server { name: Some(name.to_owned()), url: check_url(url)? })
}
