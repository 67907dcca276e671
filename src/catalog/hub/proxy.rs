//! Which proxy a request takes, by the variables that Python's client reads.
//!
//! ureq's own choice knows no `NO_PROXY`, takes any variable for any scheme, and silently goes
//! direct where it cannot read one.

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::percent_decode_str;
use url::Url;

pub struct Proxy {
    pub for_ureq: ureq::Proxy,
    /// The `Proxy-Authorization` of a plain HTTP request. ureq sends it only for a tunnel.
    pub authorization: Option<String>,
}

pub fn for_url(url: &Url) -> Result<Option<Proxy>> {
    let Some((name, value)) = choose(url, |name| std::env::var(name).ok()) else { return Ok(None) };
    // The value may hold a password, so no message repeats it.
    let unreadable = || format!("{name} is not a proxy's address; write it as http://HOST:PORT");
    let address = if value.contains("://") { value } else { format!("http://{value}") };
    let address = Url::parse(&address).ok().with_context(unreadable)?;
    let scheme = match address.scheme() {
        // ureq's SOCKS5 leaves names to the proxy, which is what the `h` asks for.
        "socks5h" => "socks5",
        scheme @ ("http" | "socks4" | "socks4a" | "socks5") => scheme,
        scheme => bail!(
            "{name} names a proxy by {scheme}://, which bench cannot use; give one by http:// or socks5://, or add the hub to NO_PROXY"
        ),
    };
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let login = (!address.username().is_empty()).then(|| {
        format!("{}:{}", decoded(address.username()), decoded(address.password().unwrap_or("")))
    });
    let for_ureq = ureq::Proxy::new(format!(
        "{scheme}://{}{}{}",
        login.as_ref().map_or(String::new(), |login| format!("{login}@")),
        address.host_str().with_context(unreadable)?,
        address.port().map_or(String::new(), |port| format!(":{port}")),
    ));
    let authorization = login
        .filter(|_| scheme == "http" && url.scheme() == "http")
        .map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
    Ok(Some(Proxy { for_ureq: for_ureq.ok().with_context(unreadable)?, authorization }))
}

/// The name and value of the variable that applies. A name in lower case wins, even if it is empty.
fn choose(url: &Url, lookup: impl Fn(&str) -> Option<String>) -> Option<(String, String)> {
    let read = |kind: &str| {
        let names = [format!("{kind}_proxy"), format!("{kind}_proxy").to_uppercase()];
        let first = names.into_iter().find_map(|name| lookup(&name).map(|value| (name, value)));
        first.filter(|(_, value)| !value.is_empty())
    };
    let is_exempt =
        read("no").is_some_and(|(_, list)| list.split(',').any(|entry| exempts(entry, url)));
    read(url.scheme()).or_else(|| read("all")).filter(|_| !is_exempt)
}

/// `example.com` covers the hosts below it too, and `.example.com` only those.
fn exempts(entry: &str, url: &Url) -> bool {
    let entry = entry.trim().to_lowercase();
    let entry = entry.strip_prefix(&format!("{}://", url.scheme())).unwrap_or(&entry);
    let host = url.host_str().unwrap_or_default();
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let below = format!(".{}", entry.trim_start_matches(['*', '.']));
    let covers = |name: &str| name == entry || !entry.is_empty() && name.ends_with(&below);
    entry == "*" || [host, host.trim_matches(['[', ']']), &with_port].into_iter().any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_for_the_scheme_applies_unless_the_host_is_exempt() {
        for (variables, chosen) in [
            ("ALL_PROXY=a HTTPS_PROXY=b HTTP_PROXY=c", Some("b")),
            ("HTTPS_PROXY=a https_proxy=b", Some("b")),
            ("HTTPS_PROXY=a https_proxy=", None),
            ("HTTP_PROXY=a", None),
            ("ALL_PROXY=a NO_PROXY=*", None),
            ("ALL_PROXY=a no_proxy=other,,Corp.Example", None),
            ("ALL_PROXY=a NO_PROXY=.corp.example", None),
            ("ALL_PROXY=a NO_PROXY=hub.corp.example:443", None),
            ("ALL_PROXY=a NO_PROXY=hub.corp.example:80,orp.example,.hub.corp.example,", Some("a")),
        ] {
            let lookup = |name: &str| {
                let value = |pair: &str| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into());
                variables.split(' ').find_map(value)
            };
            let found = choose(&"https://hub.corp.example/a".parse().unwrap(), lookup);
            assert_eq!(found.map(|(_, value)| value).as_deref(), chosen, "{variables}");
        }
    }
}
