//! Downloads from the Hugging Face hub, into the cache that it shares with Python's `huggingface_hub`.
//!
//! The `hf-hub` crate is not used, because it needs an ETag on a range request, which mirrors leave out. A manifest has
//! each file's hash, so a plain download is enough.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ureq::http::{Method, Request, Response, StatusCode};
use url::Url;

use crate::cache::{self, env_var};
use crate::{Error, Result, http};

/// The timeout is long because a mirror may fetch a whole file before it sends the first byte. A response body is cut
/// off after the same time, and the download is then resumed.
const TIMEOUT: Duration = Duration::from_secs(300);
/// The exponential back-off between attempts that make no progress, in seconds.
const BACKOFF_S: [u64; 4] = [1, 2, 4, 8];
/// The cap on a server's `Retry-After`.
const MAX_WAIT_S: u64 = 60;
const MAX_REDIRECTS: usize = 8;
const MAIN_BRANCH: &str = "main";

/// A repository's folder in the hub's cache.
fn repository_folder(repository: &str) -> Result<PathBuf> {
    let root = (env_var("HF_HUB_CACHE").map(PathBuf::from))
        .or_else(|| Some(PathBuf::from(env_var("HF_HOME")?).join("hub")))
        .or_else(|| Some(dirs::cache_dir()?.join("huggingface/hub")))
        .ok_or_else(|| Error::Setting("there is no home folder; set HF_HOME".into()))?;
    let root = std::path::absolute(&root).map_err(Error::at(&root))?;
    Ok(root.join(format!("models--{}", repository.replace('/', "--"))))
}

pub fn is_commit(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_hexdigit())
}

/// Why an attempt at a download failed.
#[derive(Debug, thiserror::Error)]
enum DownloadError {
    /// A status that a retry will not change.
    #[error("the server says {0}{hint}", hint = token_hint(*.0))]
    Refused(StatusCode),
    /// A server error, a timeout or a rate limit.
    #[error("the server says {status}")]
    Unavailable { status: StatusCode, retry_after_s: Option<u64> },
    #[error("it is redirected again and again")]
    TooManyRedirects,
    #[error(transparent)]
    BadRedirect(#[from] url::ParseError),
    #[error(transparent)]
    BadRequest(#[from] ureq::http::Error),
    #[error(transparent)]
    Transport(#[from] ureq::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

fn token_hint(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            "; a private or gated model needs an HF_TOKEN that may read it"
        }
        _ => "",
    }
}

impl DownloadError {
    fn is_retryable(&self) -> bool {
        !matches!(self, Self::Refused(_))
    }

    fn retry_after_s(&self) -> Option<u64> {
        match self {
            Self::Unavailable { retry_after_s, .. } => *retry_after_s,
            _ => None,
        }
    }
}

fn header<'a, T>(response: &'a Response<T>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Sends a request and follows its redirects. A `HEAD` request stops at the first response that names a commit. The
/// token is sent only to the hub's own origin, and never to its CDN.
fn request(method: &Method, hub_url: &Url, from_byte: u64) -> Result<Response<ureq::Body>, DownloadError> {
    let mut url = hub_url.clone();
    for _ in 0..MAX_REDIRECTS {
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some(token) = env_var("HF_TOKEN").filter(|_| url.origin() == hub_url.origin()) {
            request = request.header("Authorization", format!("Bearer {}", token.to_string_lossy().trim()));
        }
        if from_byte > 0 {
            request = request.header("Range", format!("bytes={from_byte}-"));
        }
        let config = http::config_for(&url)
            .timeout_global(Some(2 * TIMEOUT))
            .timeout_recv_body(Some(TIMEOUT))
            .timeout_connect(Some(TIMEOUT / 10));
        let response = config.build().new_agent().run(request.body(())?)?;
        let status = response.status();
        match header(&response, "location").filter(|_| status.is_redirection()) {
            Some(_) if method == Method::HEAD && header(&response, "x-repo-commit").is_some() => return Ok(response),
            Some(location) => url = url.join(location)?,
            None if status.is_success() => return Ok(response),
            None if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                let retry_after_s = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
                return Err(DownloadError::Unavailable { status, retry_after_s });
            }
            None => return Err(DownloadError::Refused(status)),
        }
    }
    Err(DownloadError::TooManyRedirects)
}

/// Retries `attempt` with back-off. The back-off starts again whenever an attempt raises `progress` to a new high.
fn with_retries<T>(
    progress: impl Fn() -> u64,
    mut attempt: impl FnMut() -> Result<T, DownloadError>,
) -> Result<T, DownloadError> {
    let mut waits = BACKOFF_S.iter();
    let mut furthest = progress();
    loop {
        let error = match attempt() {
            Err(error) if error.is_retryable() => error,
            result => return result,
        };
        if progress() > furthest {
            furthest = progress();
            waits = BACKOFF_S.iter();
            continue;
        }
        let Some(&backoff_s) = waits.next() else { return Err(error) };
        let seconds = error.retry_after_s().unwrap_or(backoff_s).min(MAX_WAIT_S);
        tracing::info!("{error}; trying again in {seconds} s");
        std::thread::sleep(Duration::from_secs(seconds));
    }
}

/// Downloads `url` into `out`, resuming from the file's length if the server honours range requests.
fn fetch(url: &Url, mut out: &File) -> Result<(), DownloadError> {
    let response = match request(&Method::GET, url, out.metadata()?.len()) {
        Err(DownloadError::Refused(StatusCode::RANGE_NOT_SATISFIABLE)) => request(&Method::GET, url, 0),
        response => response,
    }?;
    if response.status() != StatusCode::PARTIAL_CONTENT {
        out.set_len(0)?;
    }
    let bar = response.body().content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    bar.set_style(style.expect("the template is valid"));
    std::io::copy(&mut bar.wrap_read(response.into_body().into_reader()), &mut out)?;
    Ok(out.sync_all()?)
}

/// One file of a model on the hub.
pub struct HubFile<'a> {
    pub repository: &'a str,
    /// The commit that the manifest pins.
    pub revision: Option<&'a str>,
    pub name: &'a str,
}

impl HubFile<'_> {
    /// The file's path in the cache, if it has been downloaded.
    pub fn find(&self) -> Result<Option<PathBuf>> {
        let folder = repository_folder(self.repository)?;
        let main_ref = fs::read_to_string(folder.join("refs").join(MAIN_BRANCH)).ok();
        let commits = self.revision.into_iter().chain(main_ref.as_deref());
        Ok(commits
            .map(|commit| folder.join("snapshots").join(commit.trim()).join(self.name))
            .find(|path| path.exists()))
    }

    fn download_error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Model(format!("cannot download {} of {}: {cause}", self.name, self.repository))
    }

    fn url(&self, revision: &str) -> Result<Url> {
        let endpoint = env_var("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let endpoint = endpoint.to_string_lossy();
        Url::parse(&format!("{}/{}/resolve/{revision}/{}", endpoint.trim_end_matches('/'), self.repository, self.name))
            .map_err(|error| Error::Setting(format!("HF_ENDPOINT is not a URL: {error}")))
    }

    fn commit_of_main(&self) -> Result<String> {
        let url = self.url(MAIN_BRANCH)?;
        let response =
            with_retries(|| 0, || request(&Method::HEAD, &url, 0)).map_err(|error| self.download_error(error))?;
        let commit = header(&response, "x-repo-commit").filter(|commit| is_commit(commit));
        commit.map(String::from).ok_or_else(|| self.download_error("the server named no commit"))
    }

    /// Downloads the file, replacing any copy in the cache. If `sha256` is given, a download with another hash is
    /// discarded. An interrupted download is resumed.
    pub fn download(&self, sha256: Option<&str>) -> Result<()> {
        let commit = self.revision.map_or_else(|| self.commit_of_main(), |revision| Ok(revision.into()))?;
        let folder = repository_folder(self.repository)?;
        let path = folder.join("snapshots").join(&commit).join(self.name);
        let partial = path.with_added_extension("partial");
        let main_ref = folder.join("refs").join(MAIN_BRANCH);
        let open = || {
            fs::create_dir_all(folder.join("refs"))?;
            fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            let lock = File::create(folder.join("download.lock"))?;
            lock.lock()?;
            Ok((lock, File::options().create(true).append(true).open(&partial)?))
        };
        let (_lock, out) = open().map_err(Error::at(&partial))?;

        let fetch_from =
            |url: Url| with_retries(|| out.metadata().map_or(0, |metadata| metadata.len()), || fetch(&url, &out));
        let fetched = match fetch_from(self.url(self.revision.unwrap_or(MAIN_BRANCH))?) {
            // A mirror may keep only the main branch, which is good enough as long as the hash matches.
            Err(DownloadError::Refused(_)) if self.revision.is_some() => fetch_from(self.url(MAIN_BRANCH)?),
            fetched => fetched,
        };
        fetched.map_err(|error| self.download_error(error))?;
        if let Some(expected) = sha256
            && !cache::sha256(&partial)?.eq_ignore_ascii_case(expected)
        {
            fs::remove_file(&partial).map_err(Error::at(&partial))?;
            return Err(self.download_error(
                "its SHA-256 is not the manifest's, so it was damaged on the way or has been changed",
            ));
        }
        fs::rename(&partial, &path).map_err(Error::at(&path))?;
        if self.revision.is_none() || !main_ref.exists() {
            fs::write(&main_ref, commit).map_err(Error::at(&main_ref))
        } else {
            Ok(())
        }
    }
}
