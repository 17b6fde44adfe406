//! A Hub on loopback that serves the `sentences` fixture as `owner/tiny`, with any fault.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256, digest};
use serde_json::json;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::support::{Finished, fixtures, in_fixtures, tensorhal};

pub(super) const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub(super) const WEIGHTS: &str = "model.safetensors";
/// What [`Request::file`] is for the list of files.
pub(super) const LISTING: &str = "";

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) method: String,
    pub(super) path: String,
    pub(super) file: String,
    /// Where its `Range` starts.
    pub(super) start: Option<usize>,
    pub(super) authorization: Option<String>,
    /// How many requests like it have come since the fault was set, this one included.
    pub(super) number: usize,
}

impl Request {
    pub(super) fn is(&self, method: &str, file: &str) -> bool {
        self.method == method && self.file == file
    }
}

#[derive(Default)]
pub(super) struct Reply {
    /// 0 is no reply at all.
    pub(super) status: u16,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: Vec<u8>,
    /// The connection is kept open afterwards.
    pub(super) stalls: bool,
}

impl Reply {
    /// It asks for no wait, so that retries take no time.
    pub(super) fn status(status: u16) -> Self {
        Self { status, ..Self::default() }.with("retry-after", 0).with("content-length", 0)
    }

    pub(super) fn with(self, name: &'static str, value: impl ToString) -> Self {
        let mut reply = self.without(name);
        reply.headers.push((name, value.to_string()));
        reply
    }

    pub(super) fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self
    }

    pub(super) fn with_body(self, body: Vec<u8>) -> Self {
        let length = body.len();
        Self { body, ..self }.with("content-length", length)
    }

    /// Ends after `bytes`, although its length promises more.
    pub(super) fn cut(mut self, bytes: usize) -> Self {
        self.body.truncate(bytes);
        self
    }
}

pub(super) fn content(file: &str) -> Vec<u8> {
    fs::read(fixtures().join("sentences").join(file)).unwrap()
}

fn hash(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn plain_sha1(file: &str) -> String {
    hash(&SHA1, &content(file))
}

/// As LFS names the weights, and as Git names the rest.
pub(super) fn etag(file: &str) -> String {
    let bytes = content(file);
    if file == WEIGHTS {
        return hash(&SHA256, &bytes);
    }
    hash(&SHA1, &[format!("blob {}\0", bytes.len()).into_bytes(), bytes].concat())
}

pub(super) fn file_names() -> Vec<String> {
    let folder = fixtures().join("sentences");
    let paths = WalkDir::new(&folder).into_iter().map(|entry| entry.unwrap().into_path());
    let files = paths.filter(|path| path.is_file());
    files.map(|path| path.strip_prefix(&folder).unwrap().to_str().unwrap().to_owned()).collect()
}

fn usual_reply(request: &Request) -> Reply {
    if !request.path.contains("/owner/tiny/") {
        return Reply::status(404).with("x-error-code", "RepoNotFound");
    }
    if request.file == LISTING {
        let siblings = Vec::from_iter(file_names().iter().map(|name| json!({"rfilename": name})));
        let listing = json!({"sha": COMMIT, "siblings": siblings});
        return Reply::status(200).with_body(listing.to_string().into_bytes());
    }
    let reply = |status| Reply::status(status).with("x-repo-commit", COMMIT);
    if !file_names().contains(&request.file) {
        return reply(404).with("x-error-code", "EntryNotFound");
    }
    let bytes = content(&request.file);
    let total = bytes.len();
    let found = match request.start {
        None => reply(200).with_body(bytes),
        Some(start) => reply(206)
            .with("content-range", format!("bytes {start}-{}/{total}", total - 1))
            .with_body(bytes[start..].to_vec()),
    };
    found.with("etag", format!("\"{}\"", etag(&request.file)))
}

/// Makes the reply to a request from the usual one.
type Fault = Box<dyn Fn(&Request, Reply) -> Reply + Send>;

#[derive(Default)]
struct Server {
    fault: Option<Fault>,
    requests: Vec<Request>,
    stalled: Vec<TcpStream>,
}

impl Server {
    fn read(&self, stream: &TcpStream) -> Option<Request> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name| lines.iter().find_map(|line| line.strip_prefix(name));
        let mut words = lines.first()?.split(' ');
        let method = words.next()?;
        let path = words.next()?;
        let in_commit = path.split_once("/resolve/").and_then(|(_, rest)| rest.split_once('/'));
        let file = in_commit.map_or(LISTING, |(_, file)| file);
        Some(Request {
            method: method.to_owned(),
            path: path.to_owned(),
            file: file.to_owned(),
            start: header("range: bytes=").map(|range| range.trim_matches('-').parse().unwrap()),
            authorization: header("authorization: ").map(str::to_owned),
            number: 1 + self.requests.iter().filter(|seen| seen.is(method, file)).count(),
        })
    }

    fn answer(&mut self, mut stream: TcpStream) {
        let Some(request) = self.read(&stream) else { return };
        let reply = self.fault.iter().fold(usual_reply(&request), |it, fault| fault(&request, it));
        let headers = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let headers = String::from_iter(headers);
        let head = format!("HTTP/1.1 {} -\r\n{headers}connection: close\r\n\r\n", reply.status);
        let body = if request.method == "HEAD" { &[][..] } else { &reply.body };
        if reply.status != 0 {
            // The client may hang up on a reply that it does not like.
            _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
        self.requests.push(request);
        self.stalled.extend(reply.stalls.then_some(stream));
    }
}

pub(super) struct Hub {
    pub(super) address: String,
    server: Arc<Mutex<Server>>,
    /// Where commands run, with the cache in its `home`.
    folder: TempDir,
}

impl Hub {
    pub(super) fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let hub = Self { address, server: Arc::default(), folder: TempDir::new().unwrap() };
        let server = hub.server.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| server.lock().unwrap().answer(stream))
        });
        hub
    }

    pub(super) fn with(fault: impl Fn(&Request, Reply) -> Reply + Send + 'static) -> Self {
        let hub = Self::new();
        hub.set(fault);
        hub
    }

    /// Replaces the fault, and forgets the requests so far.
    pub(super) fn set(&self, fault: impl Fn(&Request, Reply) -> Reply + Send + 'static) {
        *self.server.lock().unwrap() = Server { fault: Some(Box::new(fault)), ..Server::default() };
    }

    pub(super) fn recover(&self) {
        self.set(|_, usual| usual);
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.server.lock().unwrap().requests.clone()
    }

    /// The start of each download of the weights.
    pub(super) fn starts(&self) -> Vec<Option<usize>> {
        let downloads = self.requests().into_iter().filter(|request| request.is("GET", WEIGHTS));
        downloads.map(|request| request.start).collect()
    }

    /// A place in the model's folder of the cache.
    pub(super) fn cached(&self, path: &str) -> PathBuf {
        self.folder.path().join("home/hub/models--owner--tiny").join(path)
    }

    pub(super) fn put_in_cache(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.cached(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Variables at the start of `command` override the usual ones.
    pub(super) fn run(&self, command: &str) -> Finished {
        let unset = "HF_HUB_CACHE= HUGGINGFACE_HUB_CACHE= HF_HUB_OFFLINE= TRANSFORMERS_OFFLINE= \
                     HF_HUB_DISABLE_IMPLICIT_TOKEN= TENSORHAL_HUB_RETRIES=";
        let set = "HF_HOME=home HF_TOKEN=secret NO_PROXY=127.0.0.1";
        let endpoint = &self.address;
        tensorhal(self.folder.path(), &format!("{unset} {set} HF_ENDPOINT={endpoint} {command}"))
    }

    pub(super) fn embed(&self, variables: &[&str]) -> Finished {
        self.run(&[variables, &["embed owner/tiny cat --json"]].concat().join(" "))
    }
}

/// Asserts that `run` gave the fixture's own embedding, with warnings that have these `words`, or
/// with none if there are no words.
#[track_caller]
pub(super) fn assert_embedded(run: &Finished, words: &[&str]) {
    static EXPECTED: LazyLock<String> =
        LazyLock::new(|| in_fixtures("embed sentences cat --json").stdout);
    assert!(run.status == 0 && run.stdout == *EXPECTED, "{}{}", run.stdout, run.stderr);
    let says_all = words.iter().all(|word| run.stderr.contains(word));
    assert!(says_all && words.is_empty() == run.stderr.is_empty(), "{words:?} in {}", run.stderr);
}
