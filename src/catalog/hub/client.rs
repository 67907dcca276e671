//! Requests to the hub: by the right proxy, through redirects, and with the token only where it belongs.

use super::environment::{self, Token};
use super::proxy;
use super::retry::{self, Fault};
use crate::support::env::variable;
use crate::support::monitor::Monitor;
use crate::support::units;
use anyhow::{Context, Result, anyhow};
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use ureq::Response;
use url::Url;

const HUB: &str = "https://huggingface.co";
const MAX_REDIRECTS: usize = 10;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_SHORT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    endpoint: Url,
    pub token: Option<Token>,
    token_was_refused: Rc<Cell<bool>>,
    /// The longest wait for a connection or for more bytes.
    timeout: Duration,
    tries: u32,
    pub monitor: Monitor,
}

fn timeout_in(name: &str) -> Option<Duration> {
    units::parse_duration(&variable(name)?).ok().filter(|time| !time.is_zero())
}

impl Client {
    pub fn new(monitor: &Monitor) -> Result<Self> {
        let endpoint = Url::parse(&variable("HF_ENDPOINT").unwrap_or(HUB.to_owned()))
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .with_context(|| format!("HF_ENDPOINT is not a URL; write it as in {HUB}"))?;
        Ok(Self {
            endpoint,
            token: environment::token()?,
            token_was_refused: Rc::default(),
            timeout: timeout_in("HF_HUB_DOWNLOAD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT),
            tries: retry::TRIES,
            monitor: monitor.clone(),
        })
    }

    /// For a request whose last answer is cached, and so is not worth waiting for.
    pub fn with_one_short_try(&self) -> Self {
        let timeout = timeout_in("HF_HUB_ETAG_TIMEOUT").unwrap_or(DEFAULT_SHORT_TIMEOUT);
        Self { timeout: timeout.min(self.timeout), tries: 1, ..self.clone() }
    }

    pub fn with_retries<T>(&self, attempt: impl FnMut() -> Result<T, Fault>) -> Result<T, Fault> {
        retry::with_retries(self.tries, &self.monitor, attempt)
    }

    /// One try at `path` under the endpoint. `is_enough` sees each answer, and can stop at a redirect.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        mut is_enough: impl FnMut(&Response) -> bool,
    ) -> Result<Response, Fault> {
        let endpoint = self.endpoint.as_str().trim_end_matches('/');
        let mut url = Url::parse(&format!("{endpoint}/{path}")).context("a bad address")?;
        for _ in 0..=MAX_REDIRECTS {
            let answer = self.send_with_token(method, &url, headers)?;
            if is_enough(&answer) || !is_redirect(&answer) {
                return Ok(answer);
            }
            url = answer
                .header("location")
                .and_then(|location| url.join(location).ok())
                .filter(|url| ["http", "https"].contains(&url.scheme()))
                .context("the hub redirects to no address; check HF_ENDPOINT")?;
        }
        Err(anyhow!("the hub redirects in a circle; check HF_ENDPOINT").into())
    }

    /// Sends the token, and tries again without it if refused: the hub refuses an expired token
    /// even for a public file.
    fn send_with_token(
        &self,
        method: &str,
        url: &Url,
        headers: &[(&str, &str)],
    ) -> Result<Response, Fault> {
        // A mirror may hand a request on to the hub. A file store gets no token.
        let is_hub =
            url.origin() == self.endpoint.origin() || url.origin().ascii_serialization() == HUB;
        let Some(token) = self.token.as_ref().filter(|_| is_hub && !self.token_was_refused.get())
        else {
            return self.send(method, url, headers);
        };
        let bearer = format!("Bearer {}", token.secret);
        match self.send(method, url, &[headers, &[("Authorization", &bearer)]].concat()) {
            Err(Fault::Status { status: 401, .. }) => {}
            outcome => return outcome,
        }
        let answer = self.send(method, url, headers)?;
        self.token_was_refused.set(true);
        self.monitor.warn(format!(
            "the hub refused the token in {}, so none is sent; it may have expired",
            token.place
        ));
        Ok(answer)
    }

    fn send(&self, method: &str, url: &Url, headers: &[(&str, &str)]) -> Result<Response, Fault> {
        let mut agent = ureq::builder()
            .try_proxy_from_env(false)
            .redirects(0)
            .timeout_connect(self.timeout)
            .timeout_read(self.timeout)
            .user_agent(concat!("ondevice-bench/", env!("CARGO_PKG_VERSION")));
        let proxy = proxy::for_url(url)?;
        if let Some(proxy) = &proxy {
            agent = agent.proxy(proxy.for_ureq.clone());
        }
        // Sizes and ranges are of the file itself, and not of a compressed form.
        let mut request = agent.build().request_url(method, url).set("Accept-Encoding", "identity");
        if let Some(login) = proxy.and_then(|proxy| proxy.authorization) {
            request = request.set("Proxy-Authorization", &login);
        }
        Ok(headers
            .iter()
            .fold(request, |request, (name, value)| request.set(name, value))
            .call()?)
    }
}

pub fn is_redirect(answer: &Response) -> bool {
    (300..400).contains(&answer.status())
}
