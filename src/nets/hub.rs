//! The Hugging Face hub, and the cache that it shares with Python's `huggingface_hub`.
//!
//! The `hf-hub` crate needs an ETag on a ranged request, which mirrors leave out. A manifest has
//! each file's hash, so a plain download will do.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ureq::http::{Method, Request, Response, StatusCode};
use url::Url;

use crate::cache::{self, variable};
use crate::{Error, Result, http};

/// A mirror may fetch a whole file before it sends the first byte. A body is cut off after as long, and carried on.
const PATIENCE: Duration = Duration::from_secs(300);
/// The waits between attempts that get no further.
const BACKOFF_S: [u64; 4] = [1, 2, 4, 8];
const LONGEST_WAIT_S: u64 = 60;
const MOST_REDIRECTS: usize = 8;
const MAIN: &str = "main";

fn folder(repository: &str) -> Result<PathBuf> {
    let root = (variable("HF_HUB_CACHE").map(PathBuf::from))
        .or_else(|| Some(PathBuf::from(variable("HF_HOME")?).join("hub")))
        .or_else(|| Some(dirs::cache_dir()?.join("huggingface/hub")))
        .and_then(|folder| std::path::absolute(folder).ok())
        .ok_or_else(|| Error::Setting("there is no home folder; set HF_HOME".into()))?;
    Ok(root.join(format!("models--{}", repository.replace('/', "--"))))
}

pub fn is_commit(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_hexdigit())
}

/// Why an attempt failed.
enum Failure {
    /// It may pass, after so many seconds if the server has said.
    Passing(String, Option<u64>),
    Refused(StatusCode),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Passing(error.to_string(), None)
    }
}

impl Failure {
    fn words(self) -> String {
        match self {
            Self::Passing(why, _) => why,
            Self::Refused(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                format!("the server says {status}; a private or gated model needs an HF_TOKEN that may read it")
            }
            Self::Refused(status) => format!("the server says {status}"),
        }
    }
}

fn header<'a, T>(response: &'a Response<T>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Follows redirects, up to one that names a commit for `HEAD`. Only the hub gets the token, and not its CDN.
fn request(method: &Method, on_hub: &Url, from_byte: u64) -> Result<Response<ureq::Body>, Failure> {
    let mut url = on_hub.clone();
    for _ in 0..MOST_REDIRECTS {
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some(token) = variable("HF_TOKEN").filter(|_| url.origin() == on_hub.origin()) {
            request = request.header("Authorization", format!("Bearer {}", token.to_string_lossy().trim()));
        }
        if from_byte > 0 {
            request = request.header("Range", format!("bytes={from_byte}-"));
        }
        let config = http::config_for(&url).timeout_global(Some(2 * PATIENCE)).timeout_recv_body(Some(PATIENCE));
        let response = config.timeout_connect(Some(PATIENCE / 10)).build().new_agent().run(request.body(())?)?;
        let status = response.status();
        match header(&response, "location").filter(|_| status.is_redirection()) {
            Some(_) if method == Method::HEAD && header(&response, "x-repo-commit").is_some() => return Ok(response),
            Some(location) => url = url.join(location)?,
            None if status.is_success() => return Ok(response),
            None if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                let wait = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
                return Err(Failure::Passing(Failure::Refused(status).words(), wait));
            }
            None => return Err(Failure::Refused(status)),
        }
    }
    Err(Failure::Passing("it is redirected again and again".into(), None))
}

/// An attempt that takes `progress` further than it has been does not count.
fn retrying<T>(progress: impl Fn() -> u64, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    let mut waits = BACKOFF_S.iter();
    let mut furthest = progress();
    loop {
        match attempt() {
            Err(Failure::Passing(..)) if progress() > furthest => (furthest, waits) = (progress(), BACKOFF_S.iter()),
            Err(Failure::Passing(why, asked)) => {
                let Some(&usual) = waits.next() else { return Err(Failure::Passing(why, asked)) };
                let seconds = asked.unwrap_or(usual).min(LONGEST_WAIT_S);
                tracing::info!("{why}; trying again in {seconds} s");
                std::thread::sleep(Duration::from_secs(seconds));
            }
            done => return done,
        }
    }
}

/// Adds to `out` what it lacks.
fn fetch(url: &Url, mut out: &File) -> Result<(), Failure> {
    let response = match request(&Method::GET, url, out.metadata()?.len()) {
        Err(Failure::Refused(StatusCode::RANGE_NOT_SATISFIABLE)) => request(&Method::GET, url, 0),
        response => response,
    }?;
    if response.status() != StatusCode::PARTIAL_CONTENT {
        out.set_len(0)?;
    }
    let bar = response.body().content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?);
    std::io::copy(&mut bar.wrap_read(response.into_body().into_reader()), &mut out)?;
    Ok(out.sync_all()?)
}

/// One file of a model on the hub.
pub struct HubFile<'a> {
    pub repository: &'a str,
    /// The commit that its manifest pins.
    pub revision: Option<&'a str>,
    pub name: &'a str,
}

impl HubFile<'_> {
    /// Where it is in the cache, if it has been downloaded.
    pub fn find(&self) -> Result<Option<PathBuf>> {
        let folder = folder(self.repository)?;
        let main = fs::read_to_string(folder.join("refs").join(MAIN)).ok();
        let commits = self.revision.into_iter().chain(main.as_deref());
        Ok(commits
            .map(|commit| folder.join("snapshots").join(commit.trim()).join(self.name))
            .find(|path| path.exists()))
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::Model(format!("cannot download {} of {}: {cause}", self.name, self.repository))
    }

    fn url(&self, revision: &str) -> Result<Url> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let endpoint = endpoint.to_string_lossy();
        Url::parse(&format!("{}/{}/resolve/{revision}/{}", endpoint.trim_end_matches('/'), self.repository, self.name))
            .map_err(|error| Error::Setting(format!("HF_ENDPOINT is not a URL: {error}")))
    }

    fn commit_of_main(&self) -> Result<String> {
        let url = self.url(MAIN)?;
        let about =
            retrying(|| 0, || request(&Method::HEAD, &url, 0)).map_err(|failure| self.failed(failure.words()))?;
        let commit = header(&about, "x-repo-commit").filter(|commit| is_commit(commit));
        commit.map(String::from).ok_or_else(|| self.failed("the server named no commit"))
    }

    /// Downloads it in place of any copy in the cache, unless it has another hash than `sha256`. An interrupted
    /// download is carried on.
    pub fn download(&self, sha256: Option<&str>) -> Result<()> {
        let commit = self.revision.map_or_else(|| self.commit_of_main(), |revision| Ok(revision.into()))?;
        let folder = folder(self.repository)?;
        let path = folder.join("snapshots").join(&commit).join(self.name);
        let partial = path.with_added_extension("partial");
        let main = folder.join("refs").join(MAIN);
        let open = || {
            fs::create_dir_all(folder.join("refs"))?;
            fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            let lock = File::create(folder.join("download.lock"))?;
            lock.lock()?;
            Ok((lock, File::options().create(true).append(true).open(&partial)?))
        };
        let (_lock, out) = open().map_err(Error::at(&partial))?;

        let from = |url: Url| retrying(|| out.metadata().map_or(0, |about| about.len()), || fetch(&url, &out));
        let fetched = match from(self.url(self.revision.unwrap_or(MAIN))?) {
            // A mirror may keep only the main branch, which will do for as long as the hash is the same.
            Err(Failure::Refused(_)) if self.revision.is_some() => from(self.url(MAIN)?),
            fetched => fetched,
        };
        fetched.map_err(|failure| self.failed(failure.words()))?;
        if let Some(wanted) = sha256
            && !cache::sha256(&partial)?.eq_ignore_ascii_case(wanted)
        {
            fs::remove_file(&partial).map_err(Error::at(&partial))?;
            return Err(
                self.failed("its SHA-256 is not the manifest's, so it was damaged on the way or has been changed")
            );
        }
        fs::rename(&partial, &path).map_err(Error::at(&path))?;
        if self.revision.is_none() || !main.exists() {
            fs::write(&main, commit).map_err(Error::at(&main))
        } else {
            Ok(())
        }
    }
}
